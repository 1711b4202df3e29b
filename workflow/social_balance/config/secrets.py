"""Keeps API keys out of files and logs.

Only allowlisted `options` values and URL paths are saved as they are. Any other value is replaced by a placeholder
that holds its digest, and reaches the jobs through an environment variable.
"""

import json
import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from social_balance.utils.files import hash_value

_SECRETS_VARIABLE = "SOCIAL_BALANCE_HIDDEN"
_PLACEHOLDER = re.compile(r"hidden-[0-9a-f]{24}$")
_PUBLIC_PATH = re.compile(r"(/(api|openai|v\d+(beta)?))*")
# The names of options whose value cannot be a secret, if it has that type.
_PUBLIC_NUMBERS = re.compile(r"top_[pk]|min_p|seed|max_\w+|\w+_(penalty|tokens|size|bytes|gb)|gpu_memory_utilization")
_PUBLIC_STRINGS = {"quantization", "kv_cache_dtype", "tokenizer_mode", "load_format", "reasoning_effort", "verbosity"}


def is_redacted(value: Any) -> bool:
    """Return True if `value` is a placeholder, or a URL that ends in one."""
    return isinstance(value, str) and bool(_PLACEHOLDER.search(value))


def _redact_option(name: str, value: Any) -> Any:
    is_public_string = isinstance(value, str) and (name in _PUBLIC_STRINGS or is_redacted(value))
    is_public_number = isinstance(value, int | float) and _PUBLIC_NUMBERS.fullmatch(name)
    is_public = is_public_string or is_public_number or isinstance(value, bool | None)
    return value if is_public else f"hidden-{hash_value(value)}"


def redact_url(url: str) -> str:
    """Return `url`, with a placeholder after the host if the path, query or fragment could hold a key."""
    parts = urlsplit(url)
    if is_redacted(url) or (_PUBLIC_PATH.fullmatch(parts.path) and not parts.query and not parts.fragment):
        return url
    return f"{parts.scheme}://{parts.netloc}/hidden-{hash_value(parts[2:])}"


def redact_config(model_config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a model's config with placeholders for possible secrets in `options` and `base_url`."""
    redacted = dict(model_config)
    if options := model_config.get("options"):
        redacted["options"] = {name: _redact_option(name, value) for name, value in options.items()}
    if url := model_config.get("base_url"):
        redacted["base_url"] = redact_url(url)
    return redacted


def _find_secrets(model_config: dict[str, Any]) -> dict[str, Any]:
    """Return each value that `redact_config` replaces, keyed by its placeholder."""
    pairs = [(redact_url(url), url)] if (url := model_config.get("base_url")) else []
    pairs += [(_redact_option(name, value), value) for name, value in model_config.get("options", {}).items()]
    return {public: value for public, value in pairs if public != value}


def _read_secrets() -> dict[str, Any]:
    return dict(json.loads(os.environ.get(_SECRETS_VARIABLE, "{}")))


def get_secret_variables(model_configs: Iterable[dict[str, Any]]) -> dict[str, str]:
    """Return the environment variables with which a child process can restore the configs' secrets."""
    secrets = {placeholder: value for config in model_configs for placeholder, value in _find_secrets(config).items()}
    return {_SECRETS_VARIABLE: json.dumps(_read_secrets() | secrets, default=str)} if secrets else {}


def restore_secrets(model_config: dict[str, Any]) -> dict[str, Any]:
    """Return the `options` and `base_url` of a model's config, with placeholders resolved from the environment."""
    secrets, url, options = _read_secrets(), model_config.get("base_url"), model_config.get("options")
    fields = {"base_url": secrets.get(url, url)} if url else {}
    if options:
        fields["options"] = {name: secrets.get(str(value), value) for name, value in options.items()}
    return fields


def redact_text(text: str, model_config: dict[str, Any]) -> str:
    """Replace a model config's secrets in `text`. Error messages of servers and libraries often quote them."""
    words = re.findall(r"[\w.~+-]{8,}", json.dumps(list(_find_secrets(model_config).values()), default=str))
    public_text = json.dumps(redact_config(model_config), default=str)
    for word in sorted(set(words), key=len, reverse=True):
        text = text if word in public_text else text.replace(word, "[hidden]")
    return text
