"""What users are meant to see: errors in their input, and cautions."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_LOST = r"^torch\.distributed |gloo/transport|NCCL"


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the cure."""


class Unwritable(InputError):
    """A file could not be written. The run can continue once it can."""


class Lost(InputError):
    """Another process of the job has ended. The run can continue from its checkpoint."""


def is_lost(error: BaseException) -> bool:
    """Whether `torch.distributed` has lost a process. Gloo says so by a plain RuntimeError."""
    described = f"{type(error).__module__} {first_line(error)}"
    return isinstance(error, RuntimeError) and bool(re.search(_LOST, described))


class Caution(str):
    """A note that needs the user's attention. Any other string among notes only informs."""


class Doubt(UserWarning):
    """A `Caution` under the user's own trainer, where no run folder shows it."""


def spelled_out(text: str) -> str:
    """With escapes for the characters that would steer a terminal, or turn its text around."""
    steering = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
    return re.sub(steering, lambda found: ascii(found[0])[1:-1], text)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the near matches of `word`, with a leading space; or nothing."""
    by_folded = {name.casefold(): name for name in known}
    near = [repr(by_folded[name]) for name in get_close_matches(word.casefold(), by_folded)]
    return f" Did you mean {' or '.join(near)}?" if near else ""
