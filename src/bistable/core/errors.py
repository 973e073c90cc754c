"""The errors and warnings that are addressed to users, and helpers for wording them."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_LOST_PROCESS_PATTERN = r"^torch\.distributed |gloo/transport|NCCL"


class InputError(ValueError):
    """Raised for input that cannot be used. The message names the cause and the cure."""


class Unwritable(InputError):
    """Raised if a file cannot be written. The run can resume once writing is possible."""


class ProcessLost(InputError):
    """Raised if another process of the job has ended. The run can resume from its checkpoint."""


def is_process_lost(error: BaseException) -> bool:
    """Return whether `error` means that `torch.distributed` lost contact with a process.

    Gloo reports that by a plain RuntimeError, so the message is searched too.
    """
    described = f"{type(error).__module__} {first_line(error)}"
    return isinstance(error, RuntimeError) and bool(re.search(_LOST_PROCESS_PATTERN, described))


class Caution(str):
    """A note that needs the user's attention. Notes that are plain strings only inform."""


class CautionWarning(UserWarning):
    """The warning that shows a `Caution` under the user's own trainer, which has no run folder."""


def escape_control_characters(text: str) -> str:
    """Escape the control characters that would steer a terminal or reverse the text's direction."""
    control_characters = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
    return re.sub(control_characters, lambda found: ascii(found[0])[1:-1], text)


def first_line(error: BaseException) -> str:
    """Return the first line of an exception's message."""
    return str(error).strip().partition("\n")[0]


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the `known` names closest to `word`, or "" if none is."""
    by_lowercase = {name.casefold(): name for name in known}
    near = [repr(by_lowercase[name]) for name in get_close_matches(word.casefold(), by_lowercase)]
    return f" Did you mean {' or '.join(near)}?" if near else ""
