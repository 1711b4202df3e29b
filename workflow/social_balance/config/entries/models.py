"""The config classes of local, served and custom language models."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from social_balance.config.entries.prompted import PromptedAgentConfig
from social_balance.config.secrets import redact_config
from social_balance.exceptions import StudyError
from social_balance.utils.fields import BaseConfig, FilePath, create_choice_validator
from social_balance.utils.files import hash_file, hash_value

Precision = Literal["auto", "float32", "bfloat16", "float16"]

# vLLM options that affect only memory use and speed, and so are not part of a model's identity.
_MEMORY_OPTIONS = {"gpu_memory_utilization", "kv_cache_memory_bytes", "max_model_len"}
_BATCHING_OPTIONS = {"max_num_batched_tokens", "max_num_seqs"}
_EXECUTOR_OPTIONS = {"disable_custom_all_reduce", "distributed_executor_backend", "enforce_eager"}
_CAPACITY_OPTIONS = _MEMORY_OPTIONS | _BATCHING_OPTIONS | _EXECUTOR_OPTIONS
_CONNECTION_KEYS = ("base_url", "api_key_env", "concurrency", "timeout", "retries")
_MAX_HASHED_BYTES = 1_000_000


def _check_transformers_options(options: dict[str, Any]) -> None:
    if unknown := options.keys() - {"trust_remote_code"}:
        raise StudyError(f"options: engine 'transformers' has no option '{min(unknown)}'. Remove it, or use vLLM")


def _reject_float(revision: Any) -> Any:
    if isinstance(revision, float):
        raise ValueError(f"must be a string, got the number {revision}. Put it in quotes, or 1.10 is read as 1.1")
    return revision


def _normalize_options(options: dict[str, Any]) -> Any:
    """Convert `options` to JSON types, so that they have the same hash here and in a job."""
    return json.loads(json.dumps(options, default=str))


def _validate_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.username or parts.password:
        raise ValueError("must contain no password or user name. Use api_key_env")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must be an http or https URL, such as http://127.0.0.1:8000/v1.")
    return url.rstrip("/")


def _validate_variable_name(name: str | None) -> str | None:
    if name is not None and not (name.isidentifier() and name.isupper()):
        raise ValueError("must name an environment variable, such as OPENAI_API_KEY, and not be the key")
    return name


def _validate_class_path(name: str) -> str:
    if ":" not in name:
        raise ValueError(f"must have the form module:Class for a custom engine, got '{name}'.")
    return name


def _get_file_signature(path: Path) -> Any:
    """Return a small file's hash, or a large one's size and mtime, because hashing weights takes minutes."""
    return hash_file(path) if (stat := path.stat()).st_size < _MAX_HASHED_BYTES else (stat.st_size, stat.st_mtime_ns)


class Price(BaseConfig):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)


class ModelConfig(PromptedAgentConfig):
    """An entry whose agents are controlled by a language model."""

    operational_keys: ClassVar[set[str]] = PromptedAgentConfig.operational_keys | {"price"}
    local: ClassVar[bool] = False  # whether its weights load inside the job

    name: str = Field(min_length=1)
    revision: Annotated[str | None, BeforeValidator(_reject_float)] = None
    """A branch, tag or commit. For a served model, a label that identifies it instead of `base_url`."""
    options: Annotated[dict[str, Any], AfterValidator(_normalize_options)] = {}
    """Arguments for `vllm.LLM` or a custom engine, or extra fields of a server's request."""
    price: Price | None = None
    """US dollars per million tokens, for `estimate` and `budget`."""

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        for key in ("temperature", "model", "messages", "stream"):
            if self.options.get(key) is not None:
                raise ValueError(f"options.{key} is set by the entry itself. Remove it from options")
        if self.deterministic and "temperature" in self.options:
            raise ValueError("with options.temperature null, a server samples. Set 'temperature' to its default")

    @property
    def engine_class(self) -> str:
        """The engine's import path, as `module:Class`. `auto` has none until `apply_runtime` resolves it."""
        classes = {"vllm": "VllmEngine", "transformers": "TransformersEngine", "openai": "OpenAIEngine"}
        return self.name if self.engine == "custom" else f"social_balance.engines.{self.engine}:{classes[self.engine]}"

    def get_conda_environment(self, on_gpu: bool) -> str:
        """Return the name of its job's conda environment file under envs/."""
        return "analysis.yaml"

    @property
    def token_limit_option(self) -> str | None:
        """The option, if any, that sets the token limit instead of `max_tokens`."""
        return next((name for name in ("max_completion_tokens", "max_tokens") if name in self.options), None)

    @property
    def extra_tokens(self) -> int:
        """The number of tokens by which a reply may exceed `max_tokens`."""
        return 0 if self.token_limit_option else self.thinking_tokens

    @property
    def initial_batch_size(self) -> int:
        """The number of requests to send before any reply has reached a verdict."""
        return 64

    def get_identity(self) -> dict[str, Any]:
        """Return what identifies the model. Entries with equal identities share their stored answers.

        Its hash names a directory of the store, so its keys must not change. It may hold secrets: never save it.
        """
        options = {key: value for key, value in self.options.items() if key not in _CAPACITY_OPTIONS}
        return {"engine": self.engine, "name": self.name, "revision": self.revision, "options": options}

    def get_engine_key(self) -> Any:
        """Return a value that is equal for entries that can share one engine instance."""
        return self.get_identity(), self.options

    def get_fingerprint_data(self) -> dict[str, Any]:
        return redact_config(super().get_fingerprint_data() | self.get_identity())


class LocalModelConfig(ModelConfig):
    """Weights from Hugging Face or a directory, run by vLLM or transformers."""

    local: ClassVar[bool] = True

    engine: Literal["auto", "vllm", "transformers"] = "auto"
    """`auto` uses vLLM where it can run and transformers elsewhere."""
    name: FilePath = Field(min_length=1)
    """A Hugging Face model, or a directory."""
    dtype: Annotated[Precision, create_choice_validator(get_args(Precision))] = "auto"
    chat_template: FilePath | None = None
    """The path of a Jinja chat template that replaces the model's own."""

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.engine == "transformers":
            _check_transformers_options(self.options)

    @property
    def files(self) -> list[Path]:
        """The files of a model directory. Empty for a Hugging Face model."""
        return list(filter(Path.is_file, Path(self.name).iterdir())) if Path(self.name).is_dir() else []

    def get_conda_environment(self, on_gpu: bool) -> str:
        return "vllm.yaml" if self.engine == "vllm" or (self.engine == "auto" and on_gpu) else "transformers.yaml"

    def get_identity(self) -> dict[str, Any]:
        identity = super().get_identity() | {"dtype": self.dtype, "chat_template": hash_file(self.chat_template)}
        signatures = {path.name: _get_file_signature(path) for path in self.files}
        return identity | ({"files": hash_value(signatures)} if signatures else {})

    def select_runtime(self, can_run_vllm: Callable[[], bool], on_gpu: bool, in_cluster: bool) -> dict[str, str]:
        """Return the `engine` and `dtype` to use on this machine, or raise StudyError if vLLM is needed but missing."""
        engine = "vllm" if self.engine != "transformers" and can_run_vllm() else "transformers"
        if self.engine == "vllm" != engine:
            raise StudyError("vLLM needs an NVIDIA GPU and `make setup VLLM=1`. `engine: auto` runs anywhere")
        if self.engine == "auto" and engine != "vllm" and on_gpu and in_cluster:
            hint = "Run `make setup VLLM=1` on the login node, or set `engine: transformers`"
            raise StudyError(f"This node has a GPU, but vLLM is not installed. {hint}")
        # Most CPUs only emulate 16-bit arithmetic, slowly.
        return {"engine": engine, "dtype": "float32" if self.dtype == "auto" and not on_gpu else self.dtype}

    def apply_runtime(self, runtime: dict[str, str], revision: str | None) -> Self:
        """Return a copy with `revision` and the result of `select_runtime`."""
        options = self.options
        if runtime.get("engine") == "transformers":
            options = self.get_identity()["options"]
            _check_transformers_options(options)
        return self.model_copy(update={**runtime, "revision": revision, "options": options})


class ServedModelConfig(ModelConfig):
    """A model behind a server with an OpenAI-compatible chat API."""

    # `base_url` still reaches the fingerprint through the identity, unless `revision` replaces it.
    operational_keys: ClassVar[set[str]] = ModelConfig.operational_keys | set(_CONNECTION_KEYS)

    engine: Literal["openai"]
    base_url: Annotated[str, AfterValidator(_validate_url)]
    api_key_env: Annotated[str | None, AfterValidator(_validate_variable_name)] = None
    """The environment variable that holds the key. By default OPENAI_API_KEY is sent, to OpenAI's host only."""
    concurrency: int = Field(32, ge=1, le=1000)
    timeout: float = Field(600.0, gt=0)
    """Seconds to wait for one answer."""
    retries: int = Field(8, ge=0, le=100)

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if not self.deterministic and self.options.get("seed") is not None:
            raise ValueError("options.seed would make all samples equal. Remove it: grid.seed seeds each request")

    @property
    def initial_batch_size(self) -> int:
        return self.concurrency

    def get_identity(self) -> dict[str, Any]:
        return super().get_identity() | ({} if self.revision else {"base_url": self.base_url})

    def get_engine_key(self) -> Any:
        return super().get_engine_key(), [getattr(self, key) for key in _CONNECTION_KEYS]


class CustomModelConfig(ModelConfig):
    """A model that the user's own subclass of `Engine` runs."""

    engine: Literal["custom"]
    name: Annotated[str, AfterValidator(_validate_class_path)]
