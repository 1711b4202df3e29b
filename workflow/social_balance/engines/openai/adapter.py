"""Builds request bodies, and adapts them to each server by the parameters that its errors name."""

import logging
import re
from collections import Counter
from typing import Any
from urllib.parse import urlsplit

from social_balance.config.entries.models import ServedModelConfig
from social_balance.engines.base import EngineError, Reply, Request
from social_balance.engines.openai.token_counts import estimate_prompt_tokens
from social_balance.engines.thinking import get_template_variables

log = logging.getLogger(__name__)

# The spellings of one parameter, as fragments of a request body. They are tried in order, and then it is omitted.
type Variants = list[dict[str, Any]]

# Without these, vLLM and llama.cpp apply the model's defaults or their own. `repeat_penalty` is llama.cpp's name.
NEUTRAL_SAMPLING = {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1}
NEUTRAL_SAMPLING |= {"presence_penalty": 0, "frequency_penalty": 0}
TEMPERATURE_CAVEAT = "The server refuses temperature 0, so the model was sampled at the server's own temperature"

_THINKING_BUDGETS = {"low": 1024, "medium": 4096, "on": 4096, "high": 16384}  # tokens
_MIN_THINKING_BUDGET = 1024  # Anthropic's minimum
_MIN_SPARE_TOKENS = 64
# If a server accepts only one parameter of a pair, the second is dropped.
_EXCLUSIVE_PARAMETERS = {"temperature": "top_p", "reasoning_effort": "reasoning"}
# The top-level parameter of each nested one that an error may name.
_PARENT_PARAMETERS = dict.fromkeys(["continuous_usage_stats", "include_usage"], "stream_options")
_PARENT_PARAMETERS |= {"enable_thinking": "chat_template_kwargs", "budget_tokens": "thinking"}
_COMMON_WORDS = ("thinking", "reasoning", "stream", "penalty", "messages")
_TOO_LARGE = r"(?i)too (large|long|high|big|many)|context|exceed|be greater than max|at most|maximum|range|less than|<="
_TEMPERATURE_VALUE = r"(?<![\w.-])[012](?:\.\d+)?(?![\w-]|\.\d)"


def _list_thinking_variants(request: Request) -> dict[str, Variants]:
    """Return every provider's parameter for `request.thinking`. A server ignores or rejects those of the others."""
    if (level := request.thinking) == "auto":
        return {}
    effort = {"off": "none", "on": "medium"}.get(level, level)
    switches: Variants = [{"thinking": {"type": "disabled" if level == "off" else "enabled"}}]
    if level != "off":
        budget = min(_THINKING_BUDGETS[level], request.spare_tokens or request.max_tokens // 2)
        switches.append({"thinking": {"type": "enabled", "budget_tokens": max(_MIN_THINKING_BUDGET, budget)}})
        output_config = {} if level == "on" else {"output_config": {"effort": effort}}
        switches.append({"thinking": {"type": "adaptive"}, **output_config})
    efforts = [effort, "high"] if level == "on" else [effort]  # Mistral accepts only none and high
    return {
        "reasoning_effort": [{"reasoning_effort": value} for value in efforts],  # OpenAI and most others
        "chat_template_kwargs": [{"chat_template_kwargs": get_template_variables(level)}],  # llama.cpp and vLLM
        "reasoning": [{"reasoning": {"effort": effort}}],  # OpenRouter
        "thinking": switches,  # Anthropic, DeepSeek and Kimi
    }


def _list_variants(request: Request) -> dict[str, Variants]:
    """Return the variants of each parameter that `request` needs."""
    variants: dict[str, Variants] = {name: [{name: value}] for name, value in NEUTRAL_SAMPLING.items()}
    variants["temperature"] = [{"temperature": request.temperature}]
    variants["max_tokens"] = [{name: request.max_tokens} for name in ("max_tokens", "max_completion_tokens")]
    if request.temperature:
        variants["seed"] = [{name: request.seed} for name in ("seed", "random_seed")]
    if request.stop_condition:
        variants["stream"] = [{"stream": True}]
        usage_options = {"include_usage": True, "continuous_usage_stats": True}, {"include_usage": True}
        variants["stream_options"] = [{"stream_options": options} for options in usage_options]
    return variants | _list_thinking_variants(request)


def _find_named_parameter(message: str, names: list[str]) -> str:
    """Return the one of `names` that an error message is about, or "".

    A name also matches in camelCase or with spaces. Quoted names rank first, and common English words last.
    """
    mentions = [
        (not match[1], name in _COMMON_WORDS, match.start(), name)
        for name in names
        for match in re.finditer(rf"""(['"`]?)\b{re.escape(name).replace("_", "[_ -]?")}\b""", message, re.IGNORECASE)
    ]
    return min(mentions)[-1] if mentions else ""


def reduce_max_tokens(request: Request, message: str) -> Request | None:
    """Return `request` with fewer spare tokens if the error `message` calls its limit too large, or else None."""
    if not (request.spare_tokens and re.search(_TOO_LARGE, message) and re.search("(?i)token|context|length", message)):
        return None
    min_tokens = request.max_tokens - request.spare_tokens
    # Most messages state the server's limit. If this one does not, the spare tokens are halved.
    limit = max((number for number in map(int, re.findall(r"\d+", message)) if number < request.max_tokens), default=0)
    if re.search("(?i)context|model_len|prompt|input", message):
        limit -= estimate_prompt_tokens(request)
    spare_tokens = limit - min_tokens if limit > min_tokens else request.spare_tokens // 2
    spare_tokens = spare_tokens if spare_tokens >= _MIN_SPARE_TOKENS else 0
    return request._replace(max_tokens=min_tokens + spare_tokens, spare_tokens=spare_tokens)


class RequestAdapter:
    """Tracks which parameters one server accepts at one temperature and thinking level."""

    def __init__(self, model_config: ServedModelConfig) -> None:
        self.config = model_config
        self.caveat = ""  # for `Reply.caveat`
        self._rejection_counts: Counter[str] = Counter()  # the rejected variants of each parameter
        self._accepted_parameters: set[str] = set()
        self._supports_thinking_type = False

    def _select_variants(self, request: Request) -> dict[str, dict[str, Any]]:
        """Return each parameter's first variant that is not rejected. The user's `options` are never adapted."""
        selected = {
            name: variants[self._rejection_counts[name]]
            for name, variants in _list_variants(request).items()
            if self._rejection_counts[name] < len(variants) and name not in self.config.options
        }
        if "stream" not in selected:
            selected.pop("stream_options", None)
        return selected

    def build_body(self, request: Request) -> dict[str, Any]:
        """Return the JSON body for `request`. An option set to null removes that field."""
        fields = {key: value for variant in self._select_variants(request).values() for key, value in variant.items()}
        body = {"model": self.config.name, "messages": request.messages} | fields | self.config.options
        return {key: value for key, value in body.items() if value is not None}

    def adapt_to_error(self, request: Request, message: str) -> bool:
        """Advance the parameter that the error `message` names to its next variant. Return False if there is none.

        Raises:
            EngineError: The change would alter the temperature or the thinking level.
        """
        selected = self._select_variants(request)
        parameters = {key: name for name, fragment in selected.items() for key in fragment}
        parameters |= {key: name for key, name in _PARENT_PARAMETERS.items() if name in selected}
        # Gemini's "Penalty is not enabled" names no parameter.
        parameters["penalty"] = next((name for name in selected if name.endswith("_penalty")), "")
        name = parameters.get(_find_named_parameter(message, [*parameters, *self.config.options, "messages"]), "")
        if (other := _EXCLUSIVE_PARAMETERS.get(name, "")) in selected and re.search(rf"\b{other}\b", message):
            name = other
        # A parameter that the server accepted before is not the cause, even if an error quotes the whole body.
        if not name or name in self._accepted_parameters:
            return False
        # The token limit is renamed once, and never omitted.
        if name == "max_tokens" and (self._rejection_counts[name] or re.search(_TOO_LARGE, message)):
            return False
        if name == "temperature":
            self._accept_server_temperature(request, message)
        self._check_thinking_level(request, name, message)
        self._rejection_counts[name] += 1
        log.info("%s: the server refuses %s", self.config.name, selected[name])
        return True

    def _accept_server_temperature(self, request: Request, message: str) -> None:
        """Continue at the server's temperature, with a caveat if 0 was requested. Raise for any other mismatch."""
        stated_values = map(float, re.findall(_TEMPERATURE_VALUE, message))
        # The last other value is the allowed one. 2 is the end of the usual range, in which the default is 1.
        other_values = [value if value < 2 else 1 for value in stated_values if value != request.temperature]
        server_temperature = other_values[-1] if other_values else 1
        hint = f"Set 'temperature: {server_temperature:g}'"
        if request.temperature not in (0, server_temperature):
            raise EngineError(f"The server refuses temperature {request.temperature:g}. {hint}. {message}")
        self.caveat = "" if request.temperature else TEMPERATURE_CAVEAT

    def _check_thinking_level(self, request: Request, name: str, message: str) -> None:
        """Raise EngineError if the server cannot receive the thinking level once the parameter `name` is rejected."""
        variants = _list_thinking_variants(request)
        remaining = {key: len(variants[key]) - self._rejection_counts[key] for key in variants}
        if name not in remaining:
            return
        if name == "thinking" and not self._rejection_counts[name]:
            self._supports_thinking_type = bool(re.search(r"(?i)budget_tokens|adaptive|thinking\.type", message))
        # A server that knows a parameter and rejects its value would ignore those of other providers.
        is_last_type = name == "thinking" and remaining[name] == 1 and self._supports_thinking_type
        is_effort = name == "reasoning_effort" and request.thinking not in ("on", "off")
        if is_last_type or is_effort or sum(remaining.values()) == 1:
            raise EngineError(f"The server refuses 'thinking: {request.thinking}'. Use another, or auto. {message}")

    def record_success(self, request: Request, reply: Reply) -> None:
        """Mark the current variants as accepted. Raise EngineError if the first reply shows one that was ignored."""
        if not self._accepted_parameters:
            has_thinking = bool(reply.thinking.strip() or reply.thinking_tokens)
            lacks_effort = request.thinking == "on" and "reasoning_effort" not in self.build_body(request)
            if request.thinking == "off" if has_thinking else lacks_effort:
                raise EngineError(
                    f"The server ignores 'thinking: {request.thinking}' for {self.config.name}. "
                    "Use 'thinking: auto', or give the server's own field under options"
                )
            # These providers document that they change the temperature without an error.
            overrides = {"api.deepseek.com": has_thinking, "api.anthropic.com": request.temperature > 1}
            if overrides.get(host := urlsplit(self.config.base_url).hostname or ""):
                self._accept_server_temperature(request, f"{host} ignores it for this request")
        self._accepted_parameters |= self._select_variants(request).keys()
