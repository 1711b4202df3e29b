# Snakemake applies this to every run, and it overrides --profile. Set nothing here that
# profiles/slurm sets.
keep-going: true        # a failed job does not stop the others
rerun-incomplete: true
scheduler: greedy       # the default solver takes longer than the jobs
scheduler-subsample: 16 # otherwise scheduling time is quadratic in the number of waiting cells
nolock: true            # the workflow has its own lock, which is released when a run is killed
