# status, partial, download and estimate take the study as a parameter and have no output. They therefore
# always run, and take no lock, so they can be used during another run.
rule status:
    log:
        "results/logs/status.log",
    retries: 0
    localrule: True
    conda:
        ANALYSIS_ENV
    params:
        job=JOB,
        command="status",
        study=lambda _: context.study_json,
    shell:
        "printf %s {params.study:q} | {params.job:q} {params.command} /dev/stdin 2> {log:q}"


use rule status as partial with:
    log:
        "results/logs/partial.log",
    params:
        command="partial",


use rule status as download with:
    log:
        "results/logs/download.log",
    conda:
        str(ROOT / "envs" / "transformers.yaml")
    params:
        command="download",


# estimate sends a few requests, so it needs the resources of a simulate job.
rule estimate:
    log:
        "results/logs/estimate.log",
    retries: 0
    conda:
        lambda _: str(ROOT / "envs" / context.planner.estimate_resources.env)
    threads: lambda _: context.planner.estimate_resources.threads
    resources:
        gpu=lambda _: context.planner.estimate_resources.gpus,
    params:
        job=JOB,
        study=lambda _: context.study_json,
        engine_groups=lambda _: context.planner.serialize_engine_groups(),
        options=[],
    shell:
        "OMP_NUM_THREADS=$(({threads} ? {threads} : 1))"
        " exec {params.job:q} estimate /dev/stdin {params.engine_groups:q} {params.options}"
        " <<< {params.study:q} 2> {log:q}"


use rule estimate as estimate_robustness with:
    params:
        options=["robustness"],


for estimate_rule in (rules.estimate, rules.estimate_robustness):
    context.snakemake.restrict_gpu_resources(estimate_rule, lambda _: context.planner.estimate_resources.gpus)


rule graphml:
    input:
        study="results/config.json",
        cell=rules.cell.output[0],
    output:
        r"results/graphml/{model}/{interaction}/{mechanism}/{size}/{seed}/run{run,\d+}-t{t,\d+}.graphml",
    log:
        "results/logs/graphml/{model}/{interaction}/{mechanism}/{size}/{seed}/run{run}-t{t}.log",
    localrule: True
    conda:
        ANALYSIS_ENV
    params:
        job=JOB,
    shell:
        "{params.job:q} graphml {input.study:q} {wildcards.model} {wildcards.interaction} {wildcards.mechanism}"
        " {wildcards.size} {wildcards.seed} {wildcards.run} {wildcards.t} {output:q} 2> {log:q}"


rule audit_iteration:
    input:
        study="results/config.json",
        cell=rules.cell.output[0],
    output:
        r"results/audits/{model}/{interaction}/{mechanism}/{size}/{seed}/t{t,\d+}.csv",
    log:
        "results/logs/audits/{model}/{interaction}/{mechanism}/{size}/{seed}/t{t}.log",
    localrule: True
    conda:
        ANALYSIS_ENV
    params:
        job=JOB,
    shell:
        "{params.job:q} audit_iteration {input.study:q} {input.cell:q} {wildcards.t} {output:q} 2> {log:q}"
