"""Detecting state that a module keeps outside of its parameters and buffers.

One module serves all replicas, and a stored run holds tensors alone. So such state would be shared
by replicas that should each have their own, and lost when the model is loaded.
"""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from bistable.core.codec import SCALARS
from bistable.core.errors import InputError
from bistable.core.params import BUFFER, Params, leaves, trainable
from bistable.core.randomness import globally_seeded
from bistable.data.batch import Batch
from bistable.models.building import Blueprint
from bistable.models.runners.looped import Looped, start_of

# The attributes of a layer that belong to PyTorch, or that this package patches.
_BOOKKEEPING = {*vars(nn.Module()), "forward", "train", "_flat_weights"}


def require_registered(module: nn.Module) -> None:
    """Raise InputError for a trainable parameter that is not registered, as in a plain list."""
    for path, value in _unregistered_values(module):
        if isinstance(value, nn.Parameter) and value.requires_grad:
            raise InputError(
                f"{type(module).__name__} keeps the parameter `{path}` where PyTorch does not see "
                "it, so it would be neither trained nor stored. Use nn.ModuleList, nn.ModuleDict "
                "or nn.ParameterList."
            )


def require_reproducible(module: nn.Module, build: Callable[[], nn.Module]) -> None:
    """Raise InputError if an unregistered array of `module` differs in a second `build()`.

    This is for loading a stored run whose model has never been through `examine`.
    """
    arrays = {
        path: v for path, v in _unregistered_values(module) if isinstance(v, Tensor | np.ndarray)
    }
    computed_by_hooks = _tensor_attributes(module).keys() - plain_tensors(module).keys()
    arrays = {path: value for path, value in arrays.items() if path not in computed_by_hooks}
    rebuilt = _snapshot(build()) if arrays else {}
    if random := [path for path, value in arrays.items() if _signature(value) != rebuilt.get(path)]:
        raise InputError(
            f"{type(module).__name__} draws `{random[0]}` at random, and the run does not hold it. "
            "Keep it by register_buffer or in an nn.ModuleList, and train again."
        )


def buffers_in_graph(build: Blueprint, example: Batch) -> set[str]:
    """Return the names of the buffers that training updates within the autograd graph."""
    with globally_seeded(0, build.data.pool.device):
        runner = Looped(build.placed())
    return _tracked_buffers(_run_both_modes(runner, start_of(runner.module), example)[1])


def _tracked_buffers(state: Params) -> set[str]:
    """Return the names of the buffers in `state` that are part of the autograd graph."""
    return {k.removeprefix(BUFFER) for k, v in state.items() if v.requires_grad and BUFFER in k}


def examine(build: Blueprint, example: Batch) -> set[str]:
    """Raise InputError for hidden state that matters, and return what `buffers_in_graph` would.

    State matters if it is random at construction and affects the outputs, or if a forward pass
    changes it. A cache that is filled once and changes no output is allowed.
    """
    with globally_seeded(0, build.data.pool.device):
        first, second = (Looped(build.placed()) for _ in range(2))
    name, params = type(first.module).__name__, start_of(first.module)
    fresh, rebuilt = _snapshot(first.module), _snapshot(second.module)
    other_batch = example[len(example) // 2 :] if len(example) > 3 else example

    expected, after = _run_both_modes(first, params, example)
    after_one_pass = _snapshot(first.module)
    if not _all_close(expected, _run_both_modes(second, params, example)[0]):
        raise InputError(
            f"{name} draws {_differing(fresh, rebuilt) or 'something'} at random, outside of its "
            "parameters and buffers, so a stored model would lose it. Keep it by register_buffer."
        )
    changing = ""
    if (
        after_one_pass != fresh
    ):  # a harmless cache stops changing after one pass, and changes no output
        _run_both_modes(first, params, example)
        changing = _differing(after_one_pass, _snapshot(first.module))
        with globally_seeded(0, build.data.pool.device):
            unused = Looped(build.placed())
        if not _all_close(
            *(_run_both_modes(each, params, other_batch)[0] for each in (first, unused))
        ):
            changing = _differing(fresh, after_one_pass)
    if changing:
        raise InputError(
            f"{name} changes {changing} in forward, and all replicas would share that. Keep it in "
            "a tensor, by register_buffer; or, if no output depends on it, list its name in an "
            "attribute `unsaved` of that layer."
        )
    for key, value in first.module.named_parameters():
        if not value.requires_grad and not _all_close([value], [after[BUFFER + key]]):
            raise InputError(f"{name} changes its frozen `{key}` in forward. Use register_buffer.")
    return _tracked_buffers(after)


@torch.no_grad()
def stale_cache(build: Blueprint, example: Batch) -> str:
    """Return the names of values that the module computes from its parameters, and then caches.

    In evaluation mode, the next replica would be run with those values. The result is empty if
    there is no such cache.
    """
    device = build.data.pool.device

    def new_runner() -> Looped:
        with globally_seeded(0, device):
            return Looped(build.placed())

    def evaluate(runner: Looped, seed: int) -> list[Any]:
        state = {name: value[None].clone() for name, value in start_of(runner.module).items()}
        with globally_seeded(seed, device):  # a layer that starts at zero would hide the cache
            for value in trainable(state).values():
                value += 0.3 * torch.randn_like(value) / value.numel() ** 0.25
            return tree_leaves(runner(state, example, False))

    used = new_runner()
    fresh = _snapshot(used.module)
    evaluate(used, seed=1)
    kept = _differing(fresh, _snapshot(used.module))
    if kept and not _all_close(evaluate(used, seed=2), evaluate(new_runner(), seed=2)):
        return kept
    return ""


def plain_tensors(module: nn.Module) -> Params:
    """Return the tensors in ordinary attributes of the layers, by their dotted paths.

    A tensor that a hook computes from parameters, as `weight` from `weight_g`, is left out.
    """
    parameter_names = [name for name, _ in module.named_parameters()]
    return {
        path: value
        for path, value in _tensor_attributes(module).items()
        if not any(name.startswith(f"{path}_") for name in parameter_names)
    }


def _tensor_attributes(module: nn.Module) -> Params:
    return {
        f"{prefix}.{name}".lstrip("."): value
        for prefix, layer in module.named_modules()
        for name, value in vars(layer).items()
        if isinstance(value, Tensor)
    }


@torch.enable_grad()
def _run_both_modes(runner: Looped, params: Params, batch: Batch) -> tuple[list[Any], Params]:
    """Run `batch` in training and then in evaluation mode. Return the outputs and the state."""
    state = {name: value[None].clone() for name, value in params.items()}
    state |= leaves(trainable(state))
    with globally_seeded(0, next(iter(state.values())).device):
        outputs = [runner(state, batch, train) for train in (True, False)]
    return tree_leaves(outputs), {name: value[0] for name, value in state.items()}


def _all_close(some: list[Any], others: list[Any]) -> bool:
    pairs = [(a, b) for a, b in zip(some, others, strict=True) if isinstance(a, Tensor)]
    return all(a.shape == b.shape and a.allclose(b, 1e-4, 1e-6, equal_nan=True) for a, b in pairs)


def _differing(before: dict[str, Any], after: dict[str, Any]) -> str:
    """Return up to three paths at which two snapshots differ, as text for a message."""
    paths = [path for path in before | after if before.get(path) != after.get(path)]
    return ", ".join(f"`{path}`" for path in paths[:3])


def _snapshot(module: nn.Module) -> dict[str, Any]:
    """Return a signature of each unregistered value of `module`, by its path."""
    return {path: _signature(value) for path, value in _unregistered_values(module)}


def _signature(value: Any) -> Any:
    """Return a checksum or a text that changes whenever `value` does."""
    if isinstance(value, torch.Generator):
        value = value.get_state()
    if isinstance(value, Tensor):
        value = value.detach().to_dense().cpu().double().numpy()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    return zlib.crc32(value.tobytes()) if isinstance(value, np.ndarray) else repr(value)


def _unregistered_values(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each scalar, array and generator in ordinary attributes.

    The attributes that a layer lists in `unsaved` are skipped.
    """
    seen = {id(each) for each in (*module.modules(), *module.parameters(), *module.buffers())}
    for prefix, layer in module.named_modules():
        skipped = {*_BOOKKEEPING, *getattr(layer, "unsaved", ())}
        for name, value in list(vars(layer).items()):
            if name not in skipped:
                yield from _walk(f"{prefix}.{name}".lstrip("."), value, seen)


def _walk(path: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Yield the scalars, arrays and generators within `value`, skipping the objects in `seen`."""
    if id(value) in seen:
        return
    leaf_types = *SCALARS, Tensor, np.ndarray, np.generic, torch.Generator, np.random.Generator
    if isinstance(value, leaf_types):
        yield path, value
        return
    seen.add(id(value))
    if isinstance(value, nn.Module):
        parts = {f".{n}": v for n, v in (*value.named_parameters(), *value.named_buffers())}
    elif isinstance(value, dict | list | tuple):
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        parts = {f"[{key!r}]": entry for key, entry in entries}
    elif callable(value) or type(value).__module__ in ("builtins", "logging"):
        parts = {}
    else:
        parts = {f".{n}": v for n, v in getattr(value, "__dict__", {}).items()}
    for part, entry in parts.items():
        yield from _walk(path + part, entry, seen)
