"""The triad grid as an Inspect task with its response cache: a sample per run.

`python -m benchmarks.inspect_task STUDY.json OUT.json CONCURRENCY`, in an empty directory.
"""

import json
import os
import sys
from collections import ChainMap
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.solver import solver

from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.config.schema import Study
from social_balance.config.work_items import Setting
from social_balance.networks.ties import OBSERVED_ROLES, ObservationIndex, build_complete_ties
from social_balance.parsing.grammar import parse_verdict
from social_balance.parsing.verdicts import ParseContext
from social_balance.simulation.prompts import PromptBuilder


def _build_task(study: Study, setting: Setting, final: dict[str, Any]) -> Any:
    wording = load_prompt_templates("llama", setting.interaction)
    prompter = PromptBuilder(
        wording, ObservationIndex(build_complete_ties(3), OBSERVED_ROLES[setting.mechanism]), is_triad=True
    )

    async def simulate_run(state: Any, generate: Any) -> Any:
        seed, run = state.metadata["seed"], state.metadata["run"]
        signs, model = study.get_initializer(3).build_run_groups(seed)[0].states[run], get_model()
        for _ in range(study.iterations):
            previous_signs = signs.copy()
            for tie in range(6):
                output = await model.generate(
                    prompter.build_prompt(tie, [previous_signs[prompter.get_observed_ties(tie)].tolist()]), cache=True
                )
                signs[tie] = parse_verdict(
                    output.completion, ParseContext.from_templates(wording, prompter.observations.ties.j[tie])
                ).sign
        final.setdefault("/".join((*setting, str(seed))), [None] * 64)[run] = signs.tolist()
        return state

    samples = [
        Sample(input="triad", metadata={"seed": seed, "run": run}) for seed in study.grid.seed for run in range(64)
    ]
    return Task(dataset=samples, solver=solver(name="triad")(lambda: simulate_run)())


def _run_setting(study: Study, concurrency: int, setting: Setting) -> dict[str, Any]:
    final: dict[str, Any] = {}
    eval(
        _build_task(study, setting, final),
        model="openai-api/instant/instant",
        model_base_url=dict(study.models[setting.model])["base_url"],
        max_connections=concurrency,
        temperature=0,
        display="none",
        # Inspect is fastest when it logs only the totals.
        log_samples=False,
        log_realtime=False,
    )
    return final


def main(study_file: str, output_file: str, concurrency: str) -> None:
    os.environ |= {"INSPECT_CACHE_DIR": "cache", "INSTANT_API_KEY": "none"}
    study = Study.model_validate_json(Path(study_file).read_text())
    with ProcessPoolExecutor() as pool:  # one Inspect process keeps only one core busy
        finals = pool.map(partial(_run_setting, study, int(concurrency)), study.list_settings())
        Path(output_file).write_text(json.dumps({"final": dict(ChainMap(*finals))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
