import runpy
import sys
from pathlib import Path

ROOT = Path(str(workflow.current_basedir)).resolve().parents[1]
JOB_SCRIPT = str(ROOT / "workflow" / "scripts" / "job.py")
job_script = runpy.run_path(JOB_SCRIPT)
if workflow.modifier.is_main_snakefile():
    job_script["reduce_gc_frequency"]()
if "social_balance" not in sys.modules:
    job_script["import_package"]()

from social_balance.paths import Paths
from social_balance.report.registry import get_all_outputs
from social_balance.workflow.context import WorkflowContext

PATHS = Paths()
context = WorkflowContext(workflow, config, PATHS, get_all_outputs(PATHS))

STUDY, CELLS, PROBES = context.study, context.cell_files, context.probe_files
JOB = [context.python, JOB_SCRIPT]
ANALYSIS_ENV = str(ROOT / "envs" / "analysis.yaml")


wildcard_constraints:
    model=r"[^/]+",
    interaction=r"[^/]+",
    mechanism=r"[^/]+",
    size=r"[^/]+",
    seed=r"\d+",


onsuccess:
    context.report_unclear_answers()


onerror:
    context.report_failures(JOB_SCRIPT)


rule save_config:
    input:
        context.invalidate_stale_config,
    output:
        "results/config.json",
    log:
        "results/logs/save_config.log",
    localrule: True
    conda:
        ANALYSIS_ENV
    params:
        study=lambda _: context.study_json,
    shell:
        "printf '%s\\n' {params.study:q} > {output:q} 2> {log:q}"
