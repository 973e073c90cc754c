"""Building the module that a run's config names, so that its trained weights can be loaded."""

import inspect
from pathlib import Path
from typing import Any

from torch import nn

from bistable.core.arguments import bind_accepted
from bistable.core.errors import InputError, first_line
from bistable.core.object_code import target_hashes
from bistable.core.user_code import locate
from bistable.runs.staleness import edited_code
from bistable.runs.summary import Summary
from bistable.runs.trust import is_known_model, pretrained_within, users_own

USE_INTO = "build the module yourself, and pass it as `into`."
# Hydra's keys that say how to build a node, and are not arguments of its constructor.
HYDRA_KEYS = ("_target_", "_args_", "_partial_", "_recursive_", "_convert_")


def build_model(summary: Summary, folder: Path, trust_code: bool, accept_edits: bool) -> nn.Module:
    """Return a new, untrained module of the kind that the run has trained."""
    section = summary.config["model"]
    name = str(section["_target_"]).replace(":", ".")
    target = _target(name, folder, trust_code)
    if not trust_code:
        require_no_pretrained_within(section, folder)
    arguments = {key: value for key, value in section.items() if key not in HYDRA_KEYS}
    positional = section.get("_args_", [])
    if any(mark in str([positional, arguments]) for mark in ("'_target_'", "'_repr_'")):
        raise InputError(
            f"The run's model {name} was made of objects that its folder does not hold. "
            f"So {USE_INTO}"
        )
    if not accept_edits and edited_code(summary.code, target_hashes([name])):
        raise InputError(
            f"The code of {name} has been edited since the run in {folder} trained it, so its "
            "outputs may be others. Restore that code. If the model still computes the same, pass "
            "accept_edits=True."
        )
    offered = summary.data.for_model
    shape = tuple(offered.get("input_shape", summary.data.input_shape))
    classes = offered.get("num_classes", len(summary.data.classes))
    try:
        build = bind_accepted(target, input_shape=shape, num_classes=classes)
        module: nn.Module = build(*positional, **arguments)
    except TypeError as error:
        raise InputError(
            f"The run's model {name} does not take its stored arguments ({first_line(error)}). "
            f"So {USE_INTO}"
        ) from error
    return module


def _target(name: str, folder: Path, trust_code: bool) -> Any:
    """Return the class or function `name`, if it may be called with the folder's arguments."""
    try:
        if trust_code or is_known_model(name):
            return locate(name)
        own = users_own(name, folder)
    except InputError:
        raise
    except (ImportError, AttributeError, ValueError):
        raise InputError(
            f"The run's model {name} cannot be imported from here. Start Python where it can be, "
            f"or {USE_INTO}"
        ) from None
    if inspect.isclass(own) and issubclass(own, nn.Module):
        return own
    raise InputError(
        f"The run's model {name} is neither one of bistable's or torchvision's, nor an nn.Module "
        f"class in your own files outside {folder}. Building it could run code that has come with "
        f"that folder. If you trust the folder, pass trust_code=True. Or {USE_INTO}"
    )


def require_no_pretrained_within(settings: dict[str, Any], folder: Path) -> None:
    """Raise InputError if `settings` name a pretrained model that came with the run's folder."""
    path = next(pretrained_within(settings, folder), None)
    if path is not None:
        raise InputError(
            f"The run loads the pretrained model {path}, which has come with {folder} and could "
            "make a library run code. If you trust the folder, pass trust_code=True."
        )
