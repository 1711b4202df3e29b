# Writes the job spec of a new batch.
rule ticket:
    output:
        temp("results/batches/{batch}.json"),
    log:
        "results/logs/ticket/{batch}.log",
    wildcard_constraints:
        batch=context.new_batch_pattern,
    priority: 1
    localrule: True
    conda:
        ANALYSIS_ENV
    params:
        job_spec=lambda wildcards: context.planner.serialize_job_spec(wildcards.batch),
    shell:
        "printf '%s\\n' {params.job_spec:q} > {output:q} 2> {log:q}"


rule simulate:
    input:
        "results/batches/{batch}.json",
    output:
        directory("results/batches/{batch}"),
    log:
        "results/logs/simulate/{batch}.log",
    wildcard_constraints:
        batch=context.new_batch_pattern,
    priority: 1
    conda:
        lambda wildcards: str(ROOT / "envs" / context.planner.get_resources(wildcards.batch).env)
    threads: lambda wildcards: context.planner.get_resources(wildcards.batch).threads
    resources:
        gpu=lambda wildcards: context.planner.get_resources(wildcards.batch).gpus,
    params:
        job=JOB,
    shell:
        "OMP_NUM_THREADS=$(({threads} ? {threads} : 1)) exec {params.job:q} simulate {input:q} {output:q} 2> {log:q}"


context.snakemake.restrict_gpu_resources(
    rules.simulate, lambda wildcards: context.planner.get_resources(wildcards.batch).gpus
)


# Links a cell's file from its batch, or fails with the cell's error.
rule cell:
    input:
        context.get_batch_directory,
    output:
        "results/cells/{model}/{interaction}/{mechanism}/{size}/{seed}.parquet",
    log:
        "results/logs/cells/{model}/{interaction}/{mechanism}/{size}/{seed}.log",
    retries: 0
    localrule: True
    conda:
        ANALYSIS_ENV
    params:
        fingerprint=context.get_fingerprint,
    shell:
        "ln {input:q}/{params.fingerprint}.parquet {output:q} 2> {log:q}"
        " || {{ tee {log:q} < {input:q}/{params.fingerprint}.error >&2; exit 1; }}"


use rule cell as probe with:
    output:
        "results/probes/{model}/{interaction}/{mechanism}.parquet",
    log:
        "results/logs/probes/{model}/{interaction}/{mechanism}.log",
