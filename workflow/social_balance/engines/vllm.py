"""The vLLM engine, which runs inside the job's process."""

import logging
import os
import re
from functools import cached_property, partial
from itertools import count
from typing import Any

# vLLM reads these variables when it is imported. Without multiprocessing, a killed job leaves no engine process.
os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
# FlashInfer's sampler is compiled at startup by the first nvcc on the path, which may be the wrong version.
os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")
os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")

from vllm import LLM, SamplingParams, envs
from vllm.inputs import tokens_input
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind

from social_balance.config.entries.models import LocalModelConfig
from social_balance.engines.base import EngineError, Rejected
from social_balance.engines.local import OUT_OF_MEMORY_ADVICE, LocalEngine, RequestState

log = logging.getLogger(__name__)

_AUTO_FIT_CONTEXT = -1  # by default, vLLM does not start unless the model's whole context fits in memory
_BATCH_INVARIANT_VARIABLE = "VLLM_BATCH_INVARIANT"
_USER_BATCH_INVARIANT = os.environ.get(_BATCH_INVARIANT_VARIABLE)
_MIN_BATCH_INVARIANT_CAPABILITY = 80
_ATTENTION_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention"}
_STATE_SPACE_KEY = re.compile("mamba|ssm|state_size|linear_attn|conv_kernel|hybrid_override")
_KERNEL_OPTIONS = {"quantization", "speculative_config", "attention_backend", "attention_config", "kv_cache_dtype"}


def _supports_batch_invariance(hf_config: Any, options: dict[str, Any]) -> bool:
    """Return True for an unquantized model with only attention layers, on a GPU that has batch-invariant kernels.

    vLLM refuses to load some other models in that mode, and a failed load does not free the GPU for a second attempt.
    """
    if not (current_platform.is_cuda() and current_platform.has_device_capability(_MIN_BATCH_INVARIANT_CAPABILITY)):
        return False
    fields = hf_config.to_dict() | hf_config.get_text_config().to_dict()
    has_other_layers = set(fields.get("layer_types") or ()) - _ATTENTION_LAYER_TYPES
    has_other_kernels = fields.get("quantization_config") or options.keys() & _KERNEL_OPTIONS
    return not (has_other_layers or has_other_kernels or any(map(_STATE_SPACE_KEY.search, fields)))


def _build_sampling_params(state: RequestState) -> Any:
    request = state.request
    return SamplingParams(
        temperature=request.temperature,
        max_tokens=state.max_tokens,
        seed=request.seed if request.temperature else None,
        stop_token_ids=list(state.stop_tokens),
        logprob_token_ids=list(state.choice_indices) or None,
        detokenize=False,
        output_kind=RequestOutputKind.DELTA,
    )


def _get_logprobs(completion: Any, offset: int, tokens: list[int]) -> list[float]:
    return [completion.logprobs[offset][token].logprob for token in tokens]


class VllmEngine(LocalEngine):
    """Passes prompts to vLLM as token ids, so that both local engines give a model the same input."""

    def __init__(self, model_config: LocalModelConfig) -> None:
        super().__init__(model_config)
        self._running: dict[str, RequestState] = {}
        self._request_ids = map(str, count())

    @cached_property
    def llm(self) -> Any:
        # Workers cannot be forked once CUDA is initialized, so a GPU build checks the driver only after a failure.
        if current_platform.is_cpu():
            self._require_gpu()
        elif self.devices.device_ids:
            # Snakemake sets this, which would keep each worker from dropping to one thread after loading.
            os.environ.pop("OMP_NUM_THREADS", None)
        config = self.model_config
        # Otherwise a reply depends on the rest of its batch, and a near tie can fail the repeatability check.
        is_supported = _supports_batch_invariance(self.hf_config, config.options)
        os.environ[_BATCH_INVARIANT_VARIABLE] = _USER_BATCH_INVARIANT or str(int(is_supported))
        envs.disable_envs_cache()  # an earlier model of this process has frozen vLLM's variables
        arguments: dict[str, Any] = {
            "model": self._get_model_directory(weights=True),
            "dtype": config.dtype,
            "tensor_parallel_size": config.gpus or 1,
            "enable_prefix_caching": True,
            "generation_config": "vllm",  # ignores the model's default top_p and similar settings
            "max_model_len": _AUTO_FIT_CONTEXT,
        }
        if (memory_fraction := self.devices.memory_fraction) is not None:  # the job has several local models
            arguments |= {"device_ids": list(self.devices.device_ids), "gpu_memory_utilization": memory_fraction}
            # vLLM keeps one device selection per process, so each model gets separate workers.
            arguments["distributed_executor_backend"] = "mp"
        try:
            llm = LLM(**arguments | config.options)
        except Exception as error:
            self._require_gpu()
            # With several GPUs the cause is raised in a worker, and appears only in the log.
            hint = f"If the log shows that it ran out of memory: {OUT_OF_MEMORY_ADVICE}, or lower options.max_model_len"
            if os.environ[_BATCH_INVARIANT_VARIABLE] != "0":
                hint += f". If it shows an unsupported batch-invariant kernel, set {_BATCH_INVARIANT_VARIABLE}=0"
            raise EngineError(f"vLLM could not load {config.name}. {hint}. Cause: {error}") from error
        log.info("Loaded %s in %s", config.name, llm.llm_engine.model_config.dtype)
        self.on_step(0)
        return llm

    def _add_waiting_requests(self) -> None:
        engine = self.llm.llm_engine
        self.context_length = engine.model_config.max_model_len  # vLLM may have lowered it to fit the memory
        states, self._waiting = self._waiting, []
        for state in sorted(states, key=lambda state: state.prompt_tokens):  # adjacent prompts share cached prefixes
            if rejected := self._fit_to_context(state):
                state.deliver(rejected)
                continue
            if engine.vllm_config.speculative_config:  # speculative decoding does not support `logprob_token_ids`
                state.choice_indices = {}
            self._running[request_id := next(self._request_ids)] = state
            engine.add_request(request_id, tokens_input(state.prompt_tokens), _build_sampling_params(state))

    def _step_model(self) -> bool:
        if self._waiting:
            self._add_waiting_requests()
        if not self._running:
            return False
        outputs = self.llm.llm_engine.step()
        for output in outputs:
            state, completion = self._running[output.request_id], output.outputs[0]
            for offset, token in enumerate(completion.token_ids):
                if reply := state.append_token(token, partial(_get_logprobs, completion, offset)):
                    self._running.pop(output.request_id).deliver(reply)
                    break
            if state.is_finished and not output.finished:
                self.llm.llm_engine.abort_request([output.request_id])
            elif output.finished and not state.is_finished:
                rejected = Rejected(f"vLLM ended the answer early ({completion.finish_reason})")
                self._running.pop(output.request_id).deliver(rejected)
        self.on_step(sum(len(output.outputs[0].token_ids) for output in outputs))
        return bool(self._running)

    def close(self) -> None:
        if "llm" in vars(self):
            self.llm.llm_engine.engine_core.shutdown()
