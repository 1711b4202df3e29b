# snakemake --profile profiles/slurm --configfile studies/paper.yaml
executor: slurm
jobs: 50                # maximum number of queued jobs
local-cores: 2          # for the tables and figures, which are built where Snakemake runs
latency-wait: 60
retries: 2              # an interrupted job resumes from its stored answers

set-resources:
  simulate: &model-job
    # slurm_account: my-account
    # The partition and GPU lines apply only to jobs that need a GPU.
    # slurm_partition: gpu
    # gpu_model: h100            # the GPU type, as `sinfo -o %G` names it
    # The plugin takes no type with a hyphen. For one, use these two lines instead, with the study's `gpus`:
    # gpu: 0
    # slurm_extra: "'--gpus-per-node=a100-80gb:1'"
    mem_mb: 64000                # main memory
    runtime: 240 * attempt       # minutes: each retry gets more
    nodes: 1
  estimate: *model-job

# Jobs without a GPU, such as those of rule agents and APIs, go to the cluster's default partition, or to this one:
# default-resources: {slurm_partition: cpu}

# These override the study's own values.
# config:
#   - store=/scratch/me/answers  # the answer store; every node must see it
#   - jobs_per_model=2           # each loads the model once

# Without job accounting (`sacct` fails), uncomment:
# slurm-status-command: squeue
