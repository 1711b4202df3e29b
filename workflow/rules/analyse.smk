from social_balance.analysis.registry import MEASURES, list_table_files

# One rule for each measure in analysis/registry.py.
for index, measure in enumerate(MEASURES.values()):

    rule:
        name:
            measure.name
        input:
            study="results/config.json",
            cells=CELLS if "cells" in measure.inputs else [],
            probes=[PATHS.results / probe.path for probe in measure.list_probes(STUDY)],
            variants=context.list_variant_batches if measure.target == "robustness" else [],
            tables=list_table_files(measure.inputs, PATHS),
        output:
            [table.get_path(PATHS.tables) for table in measure.tables],
        log:
            f"results/logs/{measure.name}.log",
        priority: len(MEASURES) - index
        localrule: True
        conda:
            ANALYSIS_ENV
        params:
            job=JOB,
            command=measure.name,
        shell:
            "{params.job:q} {params.command} {input.study:q} 2> {log:q}"


rule provenance:
    input:
        study="results/config.json",
        cells=CELLS,
        probes=context.list_available_probes,
    output:
        "results/provenance.json",
    log:
        "results/logs/provenance.log",
    localrule: True
    conda:
        ANALYSIS_ENV
    params:
        job=JOB,
    shell:
        "{params.job:q} provenance {input.study:q} {output:q} {input.probes:q} 2> {log:q}"
