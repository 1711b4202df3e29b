"""The base class of the two in-process engines. It converts a request to tokens, and generated tokens to a reply."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from math import exp
from pathlib import Path
from typing import Any

import torch
from jinja2 import TemplateError
from transformers import AutoConfig, AutoTokenizer

from social_balance.config.entries.models import LocalModelConfig
from social_balance.engines import base, hub
from social_balance.engines.base import Choices, ContinuousEngine, Deliver, EngineError, Rejected, Reply, Request
from social_balance.engines.chat_template import ChatTemplate
from social_balance.engines.thinking import ReasoningParser, split_thinking
from social_balance.utils.spreadsheets import read_text

OUT_OF_MEMORY_ADVICE = "Raise 'gpus', free the device, or use a smaller model or 'dtype'"
_REPLACEMENT_CHARACTER = "\ufffd"  # ends decoded text whose last UTF-8 sequence is incomplete
_MIN_PREFIX_LENGTH = 3  # characters; a shorter token begins too many other words


def _map_first_tokens(tokenizer: Any, choices: Choices) -> dict[int, int]:
    """Map each token that begins the words of exactly one choice, in any letter case, to that choice's index."""
    choice_indices = defaultdict(set)
    for index, words in enumerate(choices):
        spellings = [spelling for word in words for spelling in (word, word.capitalize(), word.upper())]
        for text in [*spellings, *(f" {spelling}" for spelling in spellings)]:
            token = tokenizer.encode(text, add_special_tokens=False)[0]
            prefix = tokenizer.decode([token]).strip()
            if text.strip().startswith(prefix) and len(prefix) >= min(_MIN_PREFIX_LENGTH, len(text.strip())):
                choice_indices[token].add(index)
    return {token: indices.pop() for token, indices in choice_indices.items() if len(indices) == 1}


@dataclass(eq=False)
class RequestState:
    """A request's prompt and the tokens generated so far. It detects when the reply is finished."""

    deliver: Callable[[Reply | Rejected], None]
    request: Request
    template: ChatTemplate
    rendered_prompt: str
    prompt_tokens: list[int]
    stop_tokens: set[int]
    max_tokens: int  # the request's `max_tokens`, lowered if the context is too short
    choice_indices: dict[int, int] = field(default_factory=dict)  # the index in `request.choices` by first token
    output_tokens: list[int] = field(default_factory=list)
    is_finished: bool = False
    _choice_logits: dict[int, Sequence[float]] = field(default_factory=dict)  # by index in `output_tokens`
    # Incremental detokenization: tokens before `_read_offset` are parsed, and those from `_prefix_offset` are context.
    _prefix_offset: int = 0
    _read_offset: int = 0

    @property
    def token_count(self) -> int:
        return len(self.prompt_tokens) + len(self.output_tokens)

    def append_token(self, token: int, get_logits: Callable[[list[int]], Sequence[float]]) -> Reply | None:
        """Append a generated token. Return the reply if the token finishes it.

        `get_logits` returns the logits or log probabilities that the given tokens had at this position.
        """
        if token in self.choice_indices:
            self._choice_logits[len(self.output_tokens)] = get_logits(list(self.choice_indices))
        self.output_tokens.append(token)
        if token in self.stop_tokens:
            return self._build_reply(base.STOP, self.output_tokens[:-1])
        if len(self.output_tokens) >= self.max_tokens:
            return self._build_reply(base.LENGTH, self.output_tokens)
        stop_condition = self.request.stop_condition
        if stop_condition and (answer := self._decode_partial_answer()) and stop_condition(answer):
            return self._build_reply(base.VERDICT, self.output_tokens)
        return None

    @cached_property
    def _streaming_parser(self) -> ReasoningParser:
        return self._parse_tokens([])

    def _parse_tokens(self, tokens: list[int]) -> ReasoningParser:
        return ReasoningParser(self._decode_raw_text(tokens), self.template.declared_markers)

    def _decode_raw_text(self, tokens: list[int]) -> str:
        return self.template.get_open_marker(self.rendered_prompt) + str(self.template.tokenizer.decode(tokens))

    def _decode_partial_answer(self) -> str:
        """Parse the tokens that were appended since the last call, and return the answer so far."""
        # New tokens are decoded after the previous ones, because a token's leading space depends on them.
        decode = self.template.tokenizer.decode
        text = decode(self.output_tokens[self._prefix_offset :])
        if not text.endswith(_REPLACEMENT_CHARACTER):
            prefix = decode(self.output_tokens[self._prefix_offset : self._read_offset])
            self._streaming_parser.add_text(text[len(prefix) :])
            self._prefix_offset, self._read_offset = self._read_offset, len(self.output_tokens)
        return self.template.remove_special_tokens(self._streaming_parser.partial_answer)

    def _build_reply(self, finish_reason: str, tokens: list[int]) -> Reply:
        self.is_finished = True
        reply = split_thinking(Reply(self._decode_raw_text(tokens), finish_reason))
        if self.template.declared_markers:
            parser = self._parse_tokens(tokens)
            reply = Reply(parser.answer, finish_reason, thinking=parser.thinking)
        answer, thinking = map(self.template.remove_special_tokens, (reply.text, reply.thinking))
        reply = reply._replace(
            text=answer,
            # A stored reply is split again from `raw_text` without the tokenizer, which must give the same answer.
            raw_text=reply.raw_text if answer == reply.text else "",
            prompt_tokens=len(self.prompt_tokens),
            answer_tokens=len(self.output_tokens),
            thinking=thinking.strip(),
            thinking_tokens=self._count_tokens_before_answer(tokens) if thinking.strip() else 0,
            shown=self.rendered_prompt,
        )
        return self._add_choice_probabilities(reply)

    def _add_choice_probabilities(self, reply: Reply) -> Reply:
        """Add the first choice that the answer names, its character offset and the probability of every choice."""
        index = next((index for index in self._choice_logits if index >= reply.thinking_tokens), None)
        if index is None:
            return reply
        token, logits = self.output_tokens[index], self._choice_logits[index]
        end = len(self.template.remove_special_tokens(self._parse_tokens(self.output_tokens[: index + 1]).answer))
        offset = max(0, end - len(self.template.tokenizer.decode([token]).strip()))
        # The softmax is summed by choice. Temperature 0 is treated as temperature 1.
        weights = [0.0] * len(self.request.choices)
        for logit, choice_index in zip(logits, self.choice_indices.values(), strict=True):
            weights[choice_index] += exp((logit - max(logits)) / (self.request.temperature or 1))
        probabilities = tuple(round(weight / sum(weights), 6) for weight in weights)
        return reply._replace(chosen=self.choice_indices[token], chosen_at=offset, chances=probabilities)

    def _count_tokens_before_answer(self, tokens: list[int]) -> int:
        def has_answer(last_index: int) -> bool:
            answer = self._parse_tokens(tokens[: last_index + 1]).partial_answer
            return bool(self.template.remove_special_tokens(answer).strip())

        return bisect_left(range(len(tokens)), True, key=has_answer)


class LocalEngine(ContinuousEngine):
    """An engine whose weights load inside the job. Only `_step_model` needs the weights."""

    def __init__(self, model_config: LocalModelConfig) -> None:
        self.model_config = model_config
        self.trust_options: dict[str, Any] = {"trust_remote_code": bool(model_config.options.get("trust_remote_code"))}
        name, directory = model_config.name, self._get_model_directory(weights=False)
        try:
            self.hf_config: Any = AutoConfig.from_pretrained(directory, **self.trust_options)
            # Mistral's tokenizer format, which is the default once vLLM is installed, has no chat template.
            self.tokenizer: Any = AutoTokenizer.from_pretrained(directory, mistral_format=False, **self.trust_options)
        except ValueError as error:
            if "trust_remote_code" not in str(error):
                raise
            hint = "If you trust it, set `options: {trust_remote_code: true}`"
            raise EngineError(f"{name} contains custom code. {hint}") from None
        if model_config.chat_template:
            self.tokenizer.chat_template = read_text(model_config.chat_template)
        if not self.tokenizer.chat_template:
            raise EngineError(f"{name} has no chat template. Use its instruct version, or set 'chat_template'")
        self.template = ChatTemplate(self.tokenizer)
        self._map_first_tokens = cache(partial(_map_first_tokens, self.tokenizer))
        text_config = self.hf_config.get_text_config()
        self.context_length: int = getattr(text_config, "max_position_embeddings", self.tokenizer.model_max_length)
        if isinstance(max_model_len := model_config.options.get("max_model_len"), int) and max_model_len > 0:
            self.context_length = max_model_len
        self._waiting: list[RequestState] = []
        self.stop_tokens = self._collect_stop_tokens(Path(directory))

    def _get_model_directory(self, weights: bool) -> str:
        return hub.download_model(self.model_config.name, self.model_config.revision, weights)

    def _require_gpu(self) -> None:
        """Initialize CUDA if the job holds a GPU, so that a driver problem is an error and not a slow CPU run."""
        if not self.devices.device_ids:
            return
        try:
            torch.cuda.init()
        except (AssertionError, RuntimeError) as error:  # a torch build without CUDA raises AssertionError
            build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPUs only"
            raise EngineError(
                f"The job holds a GPU, but torch {torch.__version__}, built for {build}, cannot use it. "
                "Install a torch that matches the driver (CUDA 13 needs driver 580 or later; see `nvidia-smi`), "
                f"or set `gpus: 0` to run on the CPU. Cause: {error}"
            ) from None

    def _collect_stop_tokens(self, directory: Path) -> set[int]:
        """Return the end-of-sequence tokens of the tokenizer, and of generation_config.json or else config.json."""
        path = directory / "generation_config.json"
        eos_tokens = json.loads(path.read_bytes()).get("eos_token_id") if path.exists() else None
        configs = self.hf_config, self.hf_config.get_text_config()
        sources = [getattr(config, "eos_token_id", None) for config in configs] if eos_tokens is None else [eos_tokens]
        # Early Llama 3 configs omit the token that ends a turn.
        sources += [self.tokenizer.eos_token_id, self.tokenizer.get_added_vocab().get("<|eot_id|>")]
        return {token for ids in sources if ids is not None for token in (ids if isinstance(ids, list) else [ids])}

    def _create_state(self, request: Request, deliver: Callable[[Reply | Rejected], None]) -> RequestState | Rejected:
        """Render and tokenize a request, or reject it if the template or the context length cannot serve it."""
        name = self.model_config.name
        if problem := self.template.check_thinking_level(request.thinking):
            return Rejected(f"The chat template of {name} {problem}. Remove 'thinking' or change its value")
        try:
            prompt = self.template.render_prompt(request.messages, request.thinking)
        except TemplateError as error:
            return Rejected(f"The chat template of {name} rejects these messages: {error}")
        # The template has written the beginning-of-sequence token, and a second one would change the answer.
        tokens = self.tokenizer.encode(prompt, add_special_tokens=False)
        state = RequestState(deliver, request, self.template, prompt, tokens, self.stop_tokens, request.max_tokens)
        state.choice_indices = self._map_first_tokens(request.choices)
        return self._fit_to_context(state) or state

    def _fit_to_context(self, state: RequestState) -> Rejected | None:
        """Lower `state.max_tokens` to fit the context. Reject the request if that takes more than its spare tokens."""
        required_tokens = max(1, state.request.max_tokens - state.request.spare_tokens)
        state.max_tokens = min(state.max_tokens, self.context_length - len(state.prompt_tokens))
        if state.max_tokens >= required_tokens:
            return None
        return Rejected(
            f"The prompt is too long: {len(state.prompt_tokens)} tokens and max_tokens of {required_tokens} exceed "
            f"the context of {self.context_length} of {self.model_config.name}. "
            "Lower the size, iterations, memory, message_tokens or max_tokens"
        )

    def check(self, request: Request) -> Rejected | None:
        return result if isinstance(result := self._create_state(request, lambda _: None), Rejected) else None

    def thinks(self, request: Request) -> bool | None:
        return self.template.predict_thinking(request)

    def submit(self, requests: Sequence[Request], deliver: Deliver) -> None:
        for index, request in enumerate(requests):
            if isinstance(result := self._create_state(request, partial(deliver, index)), Rejected):
                deliver(index, result)
            else:
                self._waiting.append(result)
        # Sorted prompts of equal length need no padding and share long prefixes.
        self._waiting.sort(key=lambda state: (state.token_count, state.prompt_tokens))

    def work(self, timeout: float) -> bool:
        try:
            return self._step_model()
        except (RuntimeError, ValueError) as error:
            if "memory" not in str(error).lower():
                raise
            name = self.model_config.name
            raise EngineError(f"{name} ran out of memory. {OUT_OF_MEMORY_ADVICE}. Cause: {error}") from error

    def _step_model(self) -> bool:
        """Start waiting requests, run one decode step and deliver the replies. Return True if requests remain."""
        raise NotImplementedError
