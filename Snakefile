from snakemake.utils import min_version

min_version("9.27")


report: "workflow/report/workflow.rst"


include: "workflow/rules/common.smk"
include: "workflow/rules/simulate.smk"
include: "workflow/rules/analyse.smk"
include: "workflow/rules/outputs.smk"
include: "workflow/rules/present.smk"
include: "workflow/rules/inspect.smk"


# Each target lists the cells and has no output, or a deleted cell would not be rebuilt.
rule cells:
    input:
        CELLS,
        rules.save_config.output,


rule tables:
    input:
        CELLS,
        get_table_outputs(STUDY, "tables", PATHS),
        rules.provenance.output,


rule figures:
    input:
        CELLS,
        rules.plot.output,


rule exact:
    input:
        PROBES,
        EXACT_OUTPUTS,


rule audit:
    input:
        CELLS,
        get_table_outputs(STUDY, "audit", PATHS),


rule report:
    input:
        CELLS,
        rules.page.output,


rule all:
    default_target: True
    input:
        # The probes come first, so that provenance.json includes them.
        rules.exact.input if STUDY.has_exact else [],
        rules.tables.input,
        rules.figures.input,
        rules.audit.input,
        get_table_outputs(STUDY, "drivers", PATHS),
        rules.page.output,


rule robustness:
    input:
        # The variants come first, so that the report includes them.
        context.list_variant_batches,
        ROBUSTNESS_OUTPUTS,
        rules.all.input,
