"""Turning a job's exception into a message for the user."""

import traceback
from contextlib import suppress
from pathlib import Path

from bistable.core.errors import InputError, ProcessLost, Unwritable, first_line
from bistable.runs.files import write_text


class TemporaryFailure(str):
    """The message of a temporary failure: once its cause is gone, the same command resumes."""


def explain_failure(error: BaseException, folder: Path) -> str:
    """Return the message to show for `error`.

    An InputError explains itself. For an unexpected error, the traceback is written to `error.log`
    in `folder`.
    """
    if isinstance(error, InputError):
        return (
            TemporaryFailure(error) if isinstance(error, Unwritable | ProcessLost) else str(error)
        )
    if type(error).__name__ == "UncompletedJobError":  # which submitit raises within the job
        return TemporaryFailure(
            "The job has run out of time too often. Raise hydra.launcher.timeout_min or "
            "hydra.launcher.max_num_timeout."
        )
    message = f"{type(error).__name__}: {first_line(error)}"
    with suppress(InputError):
        write_text(folder / "error.log", "".join(traceback.format_exception(error)))
        message += f" (the traceback is in {folder / 'error.log'})"
    return message
