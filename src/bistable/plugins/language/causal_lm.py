"""A pretrained language model from Hugging Face, trained with LoRA (Hu et al., 2022)."""

import json
import warnings
import zlib
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from pydantic import PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn
from torch.func import functional_call

from bistable.core.errors import InputError, did_you_mean, first_line
from bistable.core.settings import STRICT
from bistable.plugins.language.half_weights import HalfWeights

# The default rank and alpha of a new adapter.
RANK, ALPHA = 4, 8


class _Lora(NamedTuple):
    """The LoRA settings that the user gave. One that was not given is None or empty."""

    rank: int | None
    alpha: float | None
    targets: tuple[str, ...]


class CausalLM(nn.Module):
    """A frozen pretrained language model with a LoRA adapter, which holds all its parameters.

    The base model is loaded once, and all instances share it. A run stores only its checksum.

    Args:
        name: A model on the Hugging Face Hub, or a folder. Code that comes with it is never run. If
            it is an adapter, that adapter is trained further from its weights, with its own
            settings.
        lora_rank: The rank of a new adapter. None means 4.
        lora_alpha: A new adapter's output is scaled by `lora_alpha / lora_rank`. None means 8.
        lora_targets: The names of the layers to adapt. None takes peft's choice, or all linear
            layers of a model for which peft has none.
        lenient: Load as release 0.3 did, so that its stored runs continue. A new adapter then
            replaces one that `name` has, and `lora_targets` may name layers that do not exist.
        base_dtype: "bfloat16" holds the base's linear layers and embeddings in that type, in half
            the memory. The model still computes in the adapter's dtype. None holds them in that.
    """

    tested = True
    looped = True  # `vmap` would judge its size by the adapter alone
    unsaved = ("_base",)

    @validate_call(config=STRICT)
    def __init__(
        self,
        name: str,
        lora_rank: PositiveInt | None = None,
        lora_alpha: PositiveFloat | None = None,
        lora_targets: Sequence[str] | None = None,
        lenient: bool = False,
        base_dtype: Literal["bfloat16"] | None = None,
    ) -> None:
        super().__init__()
        if (folder := Path(name).expanduser()).is_dir():
            name = str(folder.resolve())
        modified = tuple(sorted(file.stat().st_mtime_ns for file in Path(name).glob("*")))
        lora = _Lora(lora_rank, lora_alpha, tuple(lora_targets or ()))
        self.name, self._base = name, _load(name, modified, lora, lenient, bool(base_dtype))
        self.adapter = nn.ParameterList(self._base.start())
        # A run stores and restores this. Unlike a buffer it stays on the CPU, so that reading it
        # never waits for a GPU.
        self.checksum = torch.tensor(self._base.checksum, device="cpu")

    def forward(self, input_ids: Tensor) -> Tensor:
        """Return next-token logits (samples, tokens, vocabulary) for ids (samples, tokens)."""
        model = self._model()
        options = {"input_ids": input_ids, "use_cache": False}
        if input_ids.is_cuda:  # without a mask, transformers waits to look for packed sequences
            options["attention_mask"] = torch.ones_like(input_ids)
        logits: Tensor = functional_call(model, self._adapter_weights(), (), options).logits
        return logits

    def save_adapter(self, folder: str | Path) -> None:
        """Save the adapter in `folder`, for `peft.AutoPeftModelForCausalLM.from_pretrained`."""
        weights = {name: value.detach().cpu() for name, value in self._adapter_weights().items()}
        self._model().save_pretrained(str(folder), state_dict=weights, save_embedding_layers=False)

    def _adapter_weights(self) -> dict[str, Tensor]:
        """Return the adapter's parameters under the names that peft gives them."""
        return dict(zip(self._base.adapter, self.adapter, strict=True))

    def _model(self) -> Any:
        """Return the shared peft model, in this module's device, dtype and training mode.

        Raise InputError if its weights are not those on which this adapter was trained.
        """
        if self.checksum.item() != self._base.checksum:
            raise InputError(
                f"The weights of {self.name} are not those on which this adapter was trained. "
                "Put the earlier ones back, or train in a new folder."
            )
        model, like = self._base.model, self.adapter[0]
        self._base.place(like.device, like.dtype)
        return model if model.training == self.training else model.train(self.training)


class _Base:
    """A peft model, and a checksum of all the weights that were loaded from its files.

    It is not an `nn.Module`, so that its weights do not become parameters of a `CausalLM`.

    Args:
        model: The peft model.
        trained: Whether its adapter was loaded from those files too.
        half: Whether it was loaded in bfloat16, and its large weights are to stay so.
    """

    def __init__(self, model: Any, trained: bool, half: bool) -> None:
        self.model, self.trained, self.checksum = model.eval(), trained, 0
        self._half_weights = HalfWeights(model) if half else None
        self._placed: tuple[torch.device, torch.dtype] | None = None
        self.place(torch.device("cpu"), torch.float32)
        self.adapter = dict[str, Tensor]()
        for name, value in model.named_parameters():
            if value.requires_grad:
                self.adapter[name] = value.detach().clone()
            if trained or not value.requires_grad:
                weights = value.detach().flatten().view(torch.uint8).numpy()
                self.checksum = zlib.crc32(weights.data, self.checksum)

    def __deepcopy__(self, memo: Any) -> "_Base":
        return self

    def place(self, device: torch.device, dtype: torch.dtype) -> None:
        """Move the model to `device`, and make it compute in `dtype`."""
        if self._placed == (device, dtype):
            return
        self._placed = None  # in case the memory runs out halfway
        if self._half_weights:
            self.model.to(device)
            self._half_weights.compute_in(dtype)
        else:
            self.model.to(device, dtype)
        self._placed = device, dtype

    def start(self) -> list[nn.Parameter]:
        """Return the adapter's trained weights, or else a new random start."""
        if self.trained:
            return [nn.Parameter(value.clone()) for value in self.adapter.values()]
        return [_random_start(name, value.shape) for name, value in self.adapter.items()]


def _random_start(name: str, shape: torch.Size) -> nn.Parameter:
    """Return the initial value of one LoRA factor. As in peft, one is random and one is zero."""
    if ".lora_A." in name:
        return nn.Parameter(nn.init.kaiming_uniform_(torch.empty(shape), a=5**0.5))
    return nn.Parameter(torch.randn(shape) if "embedding_B" in name else torch.zeros(shape))


def base_of_adapter(name: str) -> str | None:
    """Return the name of the model that `name` adapts, or None if it is no adapter."""
    from transformers.utils import find_adapter_config_file

    if not (file := find_adapter_config_file(name)):
        return None
    return str(json.loads(Path(file).read_bytes())["base_model_name_or_path"])


@lru_cache(maxsize=1)
def _load(name: str, modified: object, lora: _Lora, lenient: bool, half: bool) -> _Base:
    """Return the model with its adapter. The result of the last call is cached.

    `modified` holds the times at which a folder's files changed, so that a change renews the cache.
    """
    try:
        import peft  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"model=causal_lm needs a package that is missing ({error}). "
            "Install it with: pip install 'bistable[lm]'"
        ) from error
    with torch.random.fork_rng(devices=[]):
        try:
            base = None if lenient else base_of_adapter(name)
            model, missing = _pretrained(base or name, torch.bfloat16 if half else torch.float32)
        except Exception as error:  # the hub, the network and the library fail in many ways
            raise InputError(
                f"model.name={name} cannot be loaded as a causal language model "
                f"({first_line(error).rstrip('.')}). Check the name and the connection to the "
                "Hugging Face Hub, or name a folder that holds the model. Code that comes with a "
                "model is never run."
            ) from error
        if missing:
            raise InputError(
                f"model.name={name} lacks weights that a causal language model needs, such as "
                f"{min(missing)}. Name a model that predicts the next token."
            )
        if base:
            return _Base(_with_saved_adapter(model, name, lora), trained=True, half=half)
        return _Base(_with_new_adapter(model, name, lora, lenient), trained=False, half=half)


def _pretrained(name: str, dtype: torch.dtype) -> tuple[Any, Collection[str]]:
    """Return transformers' model, and the names of the weights that its files lack."""
    from transformers import AutoModelForCausalLM

    model, report = AutoModelForCausalLM.from_pretrained(
        name,
        trust_remote_code=False,
        use_kernels=False,  # on CUDA, it would fetch code from the Hub and run it
        attn_implementation="eager",  # it supports forward-mode and second derivatives
        dtype=dtype,
        output_loading_info=True,
    )
    return model, report["missing_keys"]


def _with_saved_adapter(model: Any, name: str, lora: _Lora) -> Any:
    """Return the base `model` with the trained adapter that `name` holds."""
    from peft import PeftModel

    cure = "Merge it into its base with peft's merge_and_unload, save that, and name the result."
    if given := [f"model.lora_{key}" for key, value in lora._asdict().items() if value]:
        raise InputError(
            f"model.name={name} is an adapter, which is trained further with its own settings. "
            f"Remove {' and '.join(given)}, or start a new adapter on top of it: {cure}"
        )
    # In both cases, the adapter was trained on other weights than just those that its config names.
    if any(Path(name).glob("model*.safetensors")) or hasattr(model, "peft_config"):
        raise InputError(f"model.name={name} is an adapter on top of other weights. {cure}")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*missing adapter keys")
            return PeftModel.from_pretrained(model, name, is_trainable=True, torch_device="cpu")
    except Exception as error:  # such as a learned prompt, or a resized vocabulary
        raise InputError(
            f"The adapter {name} cannot be trained further ({first_line(error).rstrip('.')}). "
            f"{cure}"
        ) from error


def _with_new_adapter(model: Any, name: str, lora: _Lora, lenient: bool) -> Any:
    """Return `model` with an untrained LoRA adapter."""
    from peft import LoraConfig, get_peft_model
    from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as KNOWN_TARGETS
    from transformers.pytorch_utils import Conv1D

    layers = [layer for layer, _ in model.named_modules()]
    for target in lora.targets:
        if not lenient and not any(f".{layer}".endswith(f".{target}") for layer in layers):
            hint = did_you_mean(target, {layer.rpartition(".")[2] for layer in layers})
            raise InputError(f"{name} has no layer {target!r}. Correct model.lora_targets.{hint}")
    usual = None if model.config.model_type in KNOWN_TARGETS else "all-linear"
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank or RANK,
        lora_alpha=lora.alpha or ALPHA,
        target_modules=list(lora.targets) or usual,
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in model.modules()),
    )
    try:
        return get_peft_model(model, config)
    except ValueError as error:
        raise InputError(
            f"LoRA finds no layers to adapt in {name} ({first_line(error).rstrip('.')}). Name "
            "linear ones, as in model.lora_targets=[q_proj,v_proj]."
        ) from error
