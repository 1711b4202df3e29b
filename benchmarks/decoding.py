"""Times the transformers engine's decode loop with and without speculation, and transformers' continuous batching."""

import time
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.real_model import build_model_config
from benchmarks.timing import Rows, format_median, format_ratios
from social_balance.config.schema import Study
from social_balance.engines.base import Rejected, Reply, Request, chat
from social_balance.simulation.factory import SimulationFactory


def _run_engine(engine: Any, requests: list[Request]) -> int:
    """Generate all replies with the engine's loop, and return their token count."""
    replies: dict[int, Reply | Rejected] = {}
    engine.generate(requests, replies.__setitem__)
    return sum(reply.answer_tokens for reply in replies.values() if isinstance(reply, Reply))


def _run_without_speculation(engine: Any, requests: list[Request]) -> int:
    with patch("social_balance.engines.transformers.decode_batch.SUPPORTED_MODEL_TYPES", ()):
        return _run_engine(engine, requests)


def _run_generate_batch(engine: Any, requests: list[Request]) -> int:
    """Generate all replies with transformers' ContinuousBatchingManager, and return their token count."""
    from transformers import ContinuousBatchingConfig, GenerationConfig

    prompts = [engine.template.render_prompt(request.messages, "auto") for request in requests]
    stop_tokens = list(engine.stop_tokens)
    outputs = engine.model.generate_batch(
        engine.tokenizer(prompts, add_special_tokens=False)["input_ids"],
        GenerationConfig(max_new_tokens=requests[0].max_tokens, eos_token_id=stop_tokens, pad_token_id=stop_tokens[0]),
        ContinuousBatchingConfig(page_size=32, num_blocks=2048, max_batch_tokens=512),
    )
    return sum(len(output.generated_tokens) for output in outputs.values())


_VARIANTS = {
    "The engine": _run_engine,
    "Without speculative decoding": _run_without_speculation,
    "transformers' generate_batch": _run_generate_batch,
}


def benchmark_decoding(scratch: Path, options: Namespace) -> Rows:
    """Answer the first iteration's distinct prompts. Each variant gets a new engine, whose loading is not timed."""
    from social_balance.engines.transformers import TransformersEngine

    study = Study.model_validate(build_model_config(options, {"engine": "transformers"}))
    factory = SimulationFactory(study)
    prompts = {
        question.prompt for cell in study.list_cells() for question in next(factory.create_simulation(cell).run_steps())
    }
    requests = [Request(chat(prompt), options.max_tokens) for prompt in sorted(prompts)]
    model_config: Any = study.models["m"]
    seconds: dict[str, list[float]] = defaultdict(list)
    token_counts = {}
    for _ in range(options.repeats):
        for name, run_variant in _VARIANTS.items():
            engine = TransformersEngine(model_config)
            engine.model.eval()  # loads the weights
            start_time = time.monotonic()
            token_counts[name] = run_variant(engine, requests)
            seconds[name].append(time.monotonic() - start_time)
    for name, values in seconds.items():
        yield f"{name}: {len(requests)} prompts, {token_counts[name]:,} tokens, s", format_median(values)
        yield "Ratio to the engine", format_ratios(values, seconds["The engine"])
