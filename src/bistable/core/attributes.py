"""Save and restore the state that an object keeps in its attributes, without the object's help.

To resume a run, or to continue a shorter job of a sweep, the solver is built anew and its state is
restored. Any state that training changed and that is not restored would give wrong numbers. So
every attribute is either saved, unchanged since the start, or reported as lost.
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

from bistable.core.codec import Codec, Unsavable
from bistable.core.errors import InputError
from bistable.core.user_code import is_installed


def describe_unsavable(lost: list[str]) -> str:
    """Return the end of a message that names the attributes that cannot be saved, and the cure."""
    return (
        f"a checkpoint cannot hold {', '.join(lost)}. Keep such state in tensors, numbers, lists "
        "or dictionaries, or name the attribute in its class's `unsaved` if no step depends on it."
    )


def refuse_unsavable(lost: list[str]) -> None:
    """Raise InputError if a checkpoint lacks any attributes because they could not be saved."""
    if lost:
        raise InputError(f"This run cannot be continued, because {describe_unsavable(lost)}")


class Attributes:
    """Tracks the attributes of `root`, and of the objects nested in it, from their initial values.

    An attribute is identified by its dotted path, which starts with `name`. A class excludes
    attributes by listing them in `unsaved`, and excludes all of them by `stateless = True`. An
    object that has a `state_dict` is saved through that.
    """

    def __init__(self, name: str, root: Any, codec: Codec) -> None:
        self.name = name
        #: The type of each nested object that `_walk` descends into, by path.
        self._nested_types: dict[str, type] = {}
        self._start = {
            path: (type(value), _signature(value, codec))
            for path, _, value in self._walk(root, name, {id(root)}, first=True)
        }
        #: The restored paths. They changed before the run resumed, so `save` always includes them.
        self.restored: set[str] = set()

    def _walk(
        self, owner: Any, prefix: str, ancestors: set[int], first: bool = False
    ) -> Iterator[tuple[str, Any, Any]]:
        """Yield the path, owner and value of each attribute, descending into nested objects.

        The first walk decides which objects to descend into. Later walks descend into an object
        only if its path still holds the same type. `ancestors` has the ids of the enclosing
        objects, so that cycles end.
        """
        unsaved: set[str] = set()
        for cls in type(owner).__mro__:
            unsaved.update(vars(cls).get("unsaved", ()))
        found = dict(vars(owner))
        if isinstance(owner, nn.Module):
            found |= owner._modules | owner._parameters | owner._buffers
        for name, value in found.items():
            path = f"{prefix}.{name}"
            if (
                name in unsaved
                or id(value) in ancestors
                or getattr(value, "stateless", None) is True
            ):
                continue
            if first and _should_descend_into(value):
                self._nested_types[path] = type(value)
            if self._nested_types.get(path) is type(value):
                yield from self._walk(value, path, ancestors | {id(value)}, first)
            else:
                yield path, owner, value

    def settings(self, root: Any) -> dict[str, Any]:
        """Return the public attributes that are numbers, strings or tuples of them, by path."""
        found = {}
        for path, _, value in self._walk(root, self.name, {id(root)}):
            entries = value if type(value) is tuple else [value]
            if "._" not in path and all(type(each) in (bool, int, float, str) for each in entries):
                found[path.removeprefix(f"{self.name}.")] = value
        return found

    def snapshot(self, root: Any, codec: Codec) -> dict[str, Any]:
        """Return a signature of each attribute, by path, to compare with a later snapshot.

        Two snapshots differ where an attribute has changed. Changes inside a tensor do not show.
        """
        found = self._walk(root, self.name, {id(root)})
        return {path: _signature(value, codec) or id(value) for path, _, value in found}

    def save(self, root: Any, codec: Codec) -> tuple[dict[str, Any], list[str]]:
        """Return the encoded state by path, and the changed attributes that cannot be saved.

        Each entry of the state is a pair: the encoded value, and whether it is a `state_dict`.
        """
        saved, lost = {}, []
        for path, _, value in self._walk(root, self.name, {id(root)}):
            initial_type, initial = self._start.get(path, (None, None))
            signature = _signature(value, codec)
            if signature is not None and signature == initial and path not in self.restored:
                continue
            try:
                is_state_dict = initial_type is type(value) and _has_state_dict(value)
                state = dict(value.state_dict()) if is_state_dict else value
                saved[path] = codec.encode(state), is_state_dict
            except Unsavable:
                lost.append(f"{path} (a {type(value).__name__})")
        return saved, lost

    def restore(self, root: Any, saved: dict[str, Any], codec: Codec) -> list[str]:
        """Put the state from `save` back into `root`, and return the paths that `root` lacks."""
        self.restored |= saved.keys()
        current = {path: value for path, _, value in self._walk(root, self.name, {id(root)})}
        optimized_ids: set[int] = set()
        for value in current.values():
            if isinstance(value, torch.optim.Optimizer):
                for group in value.param_groups:
                    optimized_ids.update(id(tensor) for tensor in group["params"])
        missing = []
        for path, (encoded, is_state_dict) in saved.items():
            prefix, _, name = path.rpartition(".")
            value = codec.decode(encoded)
            if is_state_dict and _has_state_dict(current.get(path)):
                current[path].load_state_dict(value)
            elif is_state_dict or prefix not in (self.name, *self._nested_types):
                missing.append(path)
            else:
                owner = root
                for part in prefix.removeprefix(self.name).split(".")[1:]:
                    owner = getattr(owner, part)
                assign = setattr if isinstance(owner, nn.Module) else object.__setattr__
                assign(owner, name, _reusing_tensors(current.get(path), value, optimized_ids))
        return missing


def _has_state_dict(value: Any) -> bool:
    return not inspect.isclass(value) and hasattr(value, "load_state_dict")


def _should_descend_into(value: Any) -> bool:
    """Return whether to descend into `value`, because its attributes are its whole state.

    That holds for a SimpleNamespace, and for instances of the user's classes or of bistable's.
    """
    if not hasattr(value, "__dict__") or _has_state_dict(value) or _is_code(value):
        return False
    modules = [cls.__module__ for cls in type(value).__mro__]
    is_users_or_bistables = any(
        name.startswith("bistable.") or not is_installed(sys.modules.get(name)) for name in modules
    )
    if isinstance(value, SimpleNamespace):
        return True
    return is_users_or_bistables and not isinstance(value, dict | list)


def _is_code(value: Any) -> bool:
    return inspect.isroutine(value) or isinstance(value, type | partial) or inspect.ismodule(value)


def _signature(value: Any, codec: Codec) -> Any:
    """Return something that stays equal while `value` is unchanged, or None to always save it."""
    if _is_code(value):
        return id(value)
    if _has_state_dict(value) or isinstance(value, Iterator):
        return None
    arrays_before = codec.arrays
    try:
        encoded = codec.encode(value)
        holds_arrays = codec.arrays != arrays_before
        return None if holds_arrays else repr(encoded)
    except Unsavable:
        try:
            return zlib.crc32(pickle.dumps(value))
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError):
            return id(value)


def _reusing_tensors(current: Any, value: Any, optimized_ids: set[int]) -> Any:
    """Return `value`, reusing each tensor of `current` that an optimizer or a module refers to.

    Such tensors are overwritten in place, so that the references stay valid. `optimized_ids` has
    the ids of the tensors that optimizers update.
    """
    if isinstance(current, nn.Parameter) or (
        isinstance(current, Tensor) and id(current) in optimized_ids
    ):
        current.detach().copy_(value.detach())
        return current
    if type(current) is type(value) is dict:
        return {
            key: _reusing_tensors(current.get(key), entry, optimized_ids)
            for key, entry in value.items()
        }
    if type(current) is type(value) and type(value) in (list, tuple) and len(current) == len(value):
        return type(value)(
            map(partial(_reusing_tensors, optimized_ids=optimized_ids), current, value)
        )
    return value
