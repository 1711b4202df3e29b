"""The reference script: one model load, a dictionary of answers, and one batched call per setting and round.

Usage: `python -m benchmarks.reference_script STUDY.json OUT.json BATCH_SIZE [SAMPLE.json]`. It uses the product's
prompts, parser and dynamics, so only generation differs. With SAMPLE.json, it answers those prompts one at a time.
"""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from social_balance.config.entries.models import LocalModelConfig, ServedModelConfig
from social_balance.config.schema import Study
from social_balance.engines.base import LENGTH, STOP, Reply
from social_balance.parsing.grammar import parse_verdict
from social_balance.parsing.verdicts import Verdict
from social_balance.simulation.exchanges import Answer
from social_balance.simulation.factory import SimulationFactory

Generate = Callable[[list[str], int], list[Reply]]  # takes prompts and a token limit


def _build_chats(prompts: list[str]) -> list[list[dict[str, str]]]:
    return [[{"role": "user", "content": prompt}] for prompt in prompts]


def _load_transformers(model_config: LocalModelConfig, batch_size: int) -> Generate:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_config.name, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(
        model_config.name, dtype=model_config.dtype, device_map="auto" if torch.cuda.is_available() else None
    )
    greedy = {"do_sample": False, "repetition_penalty": 1.0}
    # For batches, this beats the default cache and `generate_batch`. Compiling would repeat for each shape.
    cache = {"cache_implementation": "static", "disable_compile": True} if batch_size > 1 else {}

    def generate(prompts: list[str], max_tokens: int) -> list[Reply]:
        replies = []
        for start in range(0, len(prompts), batch_size):
            chats = _build_chats(prompts[start : start + batch_size])
            inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
            with torch.inference_mode():
                tokens = model.generate(**inputs.to(model.device), max_new_tokens=max_tokens, **greedy, **cache)
            for output in tokens[:, inputs["input_ids"].shape[1] :].tolist():
                finish_reason = STOP if tokenizer.eos_token_id in output else LENGTH
                replies.append(Reply(tokenizer.decode(output, skip_special_tokens=True), finish_reason))
        return replies

    return generate


def _load_vllm(model_config: LocalModelConfig) -> Generate:
    from vllm import LLM, SamplingParams

    arguments = {
        "dtype": model_config.dtype,
        "tensor_parallel_size": model_config.gpus or 1,
        "generation_config": "vllm",
    }
    llm = LLM(model_config.name, **arguments | {"enable_prefix_caching": True} | model_config.options)

    def generate(prompts: list[str], max_tokens: int) -> list[Reply]:
        outputs = llm.chat(_build_chats(prompts), SamplingParams(temperature=0, max_tokens=max_tokens), use_tqdm=False)
        return [Reply(output.outputs[0].text, output.outputs[0].finish_reason) for output in outputs]

    return generate


def _connect_to_server(model_config: ServedModelConfig) -> Generate:
    import httpx2

    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=model_config.concurrency)
    client, threads = (
        httpx2.Client(base_url=model_config.base_url, limits=limits),
        ThreadPoolExecutor(model_config.concurrency),
    )

    def send_request(messages: list[dict[str, str]], max_tokens: int) -> Reply:
        body = {"model": model_config.name, "messages": messages, "temperature": 0, "max_tokens": max_tokens}
        (choice,) = client.post("chat/completions", json=body).json()["choices"]
        return Reply(choice["message"]["content"], choice["finish_reason"])

    return lambda prompts, max_tokens: list(
        threads.map(partial(send_request, max_tokens=max_tokens), _build_chats(prompts))
    )


def _run_study(study: Study, model_config: LocalModelConfig | ServedModelConfig, generate: Generate) -> dict[str, Any]:
    answers: dict[str, Answer] = {}
    factory = SimulationFactory(study)
    final_states: dict[str, Any] = {}
    for setting in study.list_settings():
        tasks = {cell: factory.create_simulation(cell) for cell in study.list_cells() if cell.setting == setting}
        pending = {steps: next(steps) for steps in (task.run_steps() for task in tasks.values())}
        while pending:
            uncached = {q.prompt: q for questions in pending.values() for q in questions if q.prompt not in answers}
            if uncached:
                max_tokens = (
                    model_config.max_tokens
                    if next(iter(uncached.values())).parse_context
                    else model_config.message_tokens
                )
                for question, reply in zip(uncached.values(), generate(list(uncached), max_tokens), strict=True):
                    sign = parse_verdict(reply.text, question.parse_context).sign if question.parse_context else None
                    answers[question.prompt] = Answer(reply.text, Verdict(sign), reply.finish_reason)
            for steps in list(pending):
                with suppress(StopIteration):
                    pending[steps] = steps.send([answers[question.prompt] for question in pending.pop(steps)])
        final_states |= {cell.label: task.histories[0].states[:, -1].tolist() for cell, task in tasks.items()}
    return {"signs": {prompt: answer.verdict.sign for prompt, answer in answers.items()}, "final": final_states}


def _time_single_prompt(prompt: str, max_tokens: int, generate: Generate) -> dict[str, Any]:
    start_time = time.monotonic()
    return {"text": generate([prompt], max_tokens)[0].text, "seconds": time.monotonic() - start_time}


def main(study_file: str, output_file: str, batch_size: str, sample: str | None = None) -> None:
    study = Study.model_validate_json(Path(study_file).read_text())
    model_config = study.models[study.grid.model[0]]
    assert isinstance(model_config, LocalModelConfig | ServedModelConfig)
    if isinstance(model_config, ServedModelConfig):
        generate = _connect_to_server(model_config)
    else:
        generate = (
            _load_vllm(model_config)
            if model_config.engine == "vllm"
            else _load_transformers(model_config, int(batch_size))
        )
    if sample:
        generate(["Say yes."], 8)  # the first call is slower, and would be scaled up with the rest
        prompts = json.loads(Path(sample).read_text())
        Path(output_file).write_text(
            json.dumps([_time_single_prompt(prompt, model_config.max_tokens, generate) for prompt in prompts])
        )
    else:
        Path(output_file).write_text(json.dumps(_run_study(study, model_config, generate)))


if __name__ == "__main__":
    main(*sys.argv[1:])
