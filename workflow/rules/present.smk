from social_balance.report.registry import FIGURES, FORMATTED_TABLES, get_table_outputs, select_items

# Each target has its own rules, so that `tables` needs no probe and waits for no logistic fit.
for command, registry, target in [
    ("layout", FORMATTED_TABLES, "tables"),
    ("layout", FORMATTED_TABLES, "exact"),
    ("layout", FORMATTED_TABLES, "drivers"),
    ("plot", FIGURES, "tables"),
    ("plot", FIGURES, "exact"),
    ("layout", FORMATTED_TABLES, "robustness"),
    ("plot", FIGURES, "robustness"),
]:
    items = select_items(STUDY, registry, target)
    rule_name = command if target == "tables" else f"{command}_{target}"

    rule:
        name:
            rule_name
        input:
            study="results/config.json",
            cells=CELLS if any("cells" in item.inputs.split() for item in items) else [],
            tables=sorted({f"results/tables/{name}.csv" for item in items for name in item.table_names}),
        output:
            [file for item in items for file in get_item_outputs(item)],
        log:
            f"results/logs/{rule_name}.log",
        localrule: True
        conda:
            ANALYSIS_ENV
        threads: 8 if rule_name == "plot" else 1
        params:
            job=JOB,
            command=command,
            target=target,
        shell:
            "{params.job:q} {params.command} {input.study:q} {params.target} {threads} 2> {log:q}"


EXACT_OUTPUTS = [*get_table_outputs(STUDY, "exact", PATHS), *rules.plot_exact.output]
ROBUSTNESS_OUTPUTS = [*get_table_outputs(STUDY, "robustness", PATHS), *rules.plot_robustness.output]


# If an input fails, the `onerror` handler in common.smk builds the report without it.
rule page:
    input:
        study="results/config.json",
        cells=CELLS,
        exact=[*PROBES, *EXACT_OUTPUTS] if STUDY.has_exact else [],
        tables=get_table_outputs(STUDY, "tables", PATHS),
        drivers=get_table_outputs(STUDY, "drivers", PATHS),
        robustness=lambda _: ROBUSTNESS_OUTPUTS if context.includes_audit() else [],
        figures=rules.plot.output,
        provenance=rules.provenance.output,
    output:
        "results/report.html",
        "results/findings.txt",
    log:
        "results/logs/page.log",
    localrule: True
    conda:
        ANALYSIS_ENV
    params:
        job=JOB,
    shell:
        "{params.job:q} report {input.study:q} 2> {log:q}"
