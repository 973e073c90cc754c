"""The state that objects keep in their attributes, found without their help.

Resuming, and continuing a shorter job of a sweep, rebuild a solver and then put its state back.
Whatever training changed and that step leaves out would give wrong numbers. So every attribute
is either saved, unchanged since the start, or reported as lost.
"""

import inspect
import pickle
import sys
import zlib
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from bistable.core.errors import InputError
from bistable.core.plain import Codec, Unsavable
from bistable.core.user_code import is_installed


def describe_lost(lost: list[str]) -> str:
    return (
        f"a checkpoint cannot hold {', '.join(lost)}. Keep such state in tensors, numbers, lists "
        "or dictionaries, or name the attribute in its class's `unsaved` if no step depends on it."
    )


def refuse_lost(lost: list[str]) -> None:
    if lost:
        raise InputError(f"This run cannot be continued, because {describe_lost(lost)}")


class Attributes:
    """Notes the attributes of `root` as they are at the start, and those of the objects in them.

    A class leaves attributes out by naming them in `unsaved`, and all of them by
    `stateless = True`. An object with a `state_dict` is saved through that.
    """

    def __init__(self, name: str, root: Any, codec: Codec) -> None:
        self.name = name
        self._opened: dict[str, type] = {}
        self._start = {
            path: (type(value), _signature(value, codec))
            for path, _, value in self._walk(root, name, {id(root)}, first=True)
        }
        #: Attributes that changed in an earlier piece of the run.
        self.restored: set[str] = set()

    def _walk(
        self, owner: Any, prefix: str, seen: set[int], first: bool = False
    ) -> Iterator[tuple[str, Any, Any]]:
        """The path, the owner and the value of each attribute."""
        unsaved = {name for cls in type(owner).__mro__ for name in vars(cls).get("unsaved", ())}
        found = dict(vars(owner))
        if isinstance(owner, nn.Module):
            found |= owner._modules | owner._parameters | owner._buffers
        for name, value in found.items():
            path = f"{prefix}.{name}"
            if name in unsaved or id(value) in seen or getattr(value, "stateless", None) is True:
                continue
            if first and _is_helper(value):
                self._opened[path] = type(value)
            if self._opened.get(path) is type(value):
                yield from self._walk(value, path, seen | {id(value)}, first)
            else:
                yield path, owner, value

    def settings(self, root: Any) -> dict[str, Any]:
        """Return the attributes that are numbers, texts or tuples of them, by their path."""
        found = {}
        for path, _, value in self._walk(root, self.name, {id(root)}):
            entries = value if type(value) is tuple else [value]
            if "._" not in path and all(type(each) in (bool, int, float, str) for each in entries):
                found[path.removeprefix(f"{self.name}.")] = value
        return found

    def snapshot(self, root: Any, codec: Codec) -> dict[str, Any]:
        """Differs later where an attribute has changed, other than within its tensors."""
        found = self._walk(root, self.name, {id(root)})
        return {path: _signature(value, codec) or id(value) for path, _, value in found}

    def save(self, root: Any, codec: Codec) -> tuple[dict[str, Any], list[str]]:
        """The state by path, and what has changed but cannot be saved."""
        saved, lost = {}, []
        for path, _, value in self._walk(root, self.name, {id(root)}):
            kind, start = self._start.get(path, (None, None))
            signature = _signature(value, codec)
            if signature is not None and signature == start and path not in self.restored:
                continue
            try:
                rebuilt = kind is type(value) and _has_state_dict(value)
                saved[path] = codec.encode(dict(value.state_dict()) if rebuilt else value), rebuilt
            except Unsavable:
                lost.append(f"{path} (a {type(value).__name__})")
        return saved, lost

    def restore(self, root: Any, saved: dict[str, Any], codec: Codec) -> list[str]:
        """Returns the paths that lead nowhere in `root`."""
        self.restored |= saved.keys()
        current = {path: value for path, _, value in self._walk(root, self.name, {id(root)})}
        optimizers = [v for v in current.values() if isinstance(v, torch.optim.Optimizer)]
        stepped = {id(p) for o in optimizers for group in o.param_groups for p in group["params"]}
        missing = []
        for path, (encoded, rebuilt) in saved.items():
            (prefix, _, name), value = path.rpartition("."), codec.decode(encoded)
            if rebuilt and _has_state_dict(current.get(path)):
                current[path].load_state_dict(value)
            elif rebuilt or prefix not in (self.name, *self._opened):
                missing.append(path)
            else:
                owner = root
                for part in prefix.removeprefix(self.name).split(".")[1:]:
                    owner = getattr(owner, part)
                assign = setattr if isinstance(owner, nn.Module) else object.__setattr__
                assign(owner, name, _in_place(current.get(path), value, stepped))
        return missing


def _has_state_dict(value: Any) -> bool:
    return not inspect.isclass(value) and hasattr(value, "load_state_dict")


def _is_helper(value: Any) -> bool:
    """An object of the user's or of ours, whose attributes are its whole state."""
    if not hasattr(value, "__dict__") or _has_state_dict(value) or _is_code(value):
        return False
    homes = [cls.__module__ for cls in type(value).__mro__]
    own = any(
        home.startswith("bistable.") or not is_installed(sys.modules.get(home)) for home in homes
    )
    return isinstance(value, SimpleNamespace) or (own and not isinstance(value, dict | list))


def _is_code(value: Any) -> bool:
    return inspect.isroutine(value) or isinstance(value, type | partial) or inspect.ismodule(value)


def _signature(value: Any, codec: Codec) -> Any:
    """Equal while the value is unchanged. None stands for a value that is always saved."""
    if _is_code(value):
        return id(value)
    if _has_state_dict(value) or isinstance(value, Iterator):
        return None
    before = codec.arrays
    try:
        encoded = codec.encode(value)
        return repr(encoded) if codec.arrays == before else None
    except Unsavable:
        try:
            return zlib.crc32(pickle.dumps(value))
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError):
            return id(value)


def _in_place(current: Any, value: Any, stepped: set[int]) -> Any:
    """`value`, but in the very tensors of `current` that an optimizer or a module holds."""
    if isinstance(current, nn.Parameter) or (
        isinstance(current, Tensor) and id(current) in stepped
    ):
        current.detach().copy_(value.detach())
        return current
    if type(current) is type(value) is dict:
        return {key: _in_place(current.get(key), entry, stepped) for key, entry in value.items()}
    if type(current) is type(value) and type(value) in (list, tuple) and len(current) == len(value):
        return type(value)(map(partial(_in_place, stepped=stepped), current, value))
    return value
