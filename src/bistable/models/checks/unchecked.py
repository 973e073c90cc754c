"""Skipping the checks of a user's model."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from torch import nn

from bistable.core.errors import InputError
from bistable.models.building import Model

WAY_PAST = "To train it as it is, set check_model=false; in Python, pass bistable.unchecked(model)."
_MARK = "bistable_unchecked"


def unchecked(model: Model) -> Model:
    """Return the same model, marked so that its derivatives and hidden state are not checked.

    This is `check_model=false` in Python, as in `Reweighting(unchecked(Net))`. A model that would
    pass the checks trains to the same numbers without them.

    Args:
        model: A module, or what builds one.
    """
    marked = copy.copy(model) if isinstance(model, nn.Module) else partial(model)
    setattr(marked, _MARK, True)
    return marked


def is_unchecked(model: Model) -> bool:
    """Return whether `unchecked` has marked this model."""
    return hasattr(model, _MARK)


@contextmanager
def naming_the_way_past() -> Iterator[None]:
    """Extend an InputError from within the block by a sentence on how to skip the checks."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} {WAY_PAST}") from error
