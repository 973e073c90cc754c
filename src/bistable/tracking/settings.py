"""Whether and where a run goes to Weights & Biases."""

import os
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic.dataclasses import dataclass

from bistable.core.arguments import explain_validation_errors
from bistable.core.settings import STRICT


@dataclass(frozen=True, config=STRICT, kw_only=True)
class WandbSettings:
    """The settings of the W&B logger. `conf/logger/wandb.yaml` describes each field."""

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str | None = None
    entity: str | None = None
    share_samples: bool = False

    @classmethod
    def of(cls, logger: Mapping[str, Any]) -> Self:
        """Return the settings in a config's `logger`. A logger with a `_target_` disables W&B."""
        if logger.get("_target_"):
            return cls(mode="disabled")
        with explain_validation_errors("logger"):
            return cls(**{key: value for key, value in logger.items() if key != "_target_"})

    def wanted_mode(self) -> str:
        """Return "online", "offline" or "disabled", whether or not the user is logged in."""
        mode = session().mode if self.mode == "auto" else self.mode
        return {"dryrun": "offline", "run": "online", "shared": "online"}.get(mode, mode)

    def project_name(self) -> str:
        return str(self.project or session().project or "bistable")


def session() -> Any:
    """Return W&B's settings in this process, from its own files and environment variables."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    from wandb.sdk import wandb_setup

    return wandb_setup.singleton().settings


def logged_in() -> bool:
    """Return whether W&B finds credentials, without calling its service as `wandb.login` does."""
    host = session().base_url
    from wandb.sdk.lib.wbauth import authenticate_session

    credentials = authenticate_session(
        host=host, source="bistable", prompt=False, update_session=False
    )
    return credentials is not None


def release(id: str) -> None:
    """Free the id of a run that failed to start, which W&B's helper process would keep in use.

    `wandb.teardown` would end the user's own runs too, and it may never return: a helper that is
    still answering the failed start can miss the request to exit.
    """
    import wandb

    library = wandb.setup()
    helper = library.ensure_service()
    helper.inform_finish(id)
    # Any request will do. Once it is answered none is pending, so the program may exit at once.
    library.asyncer.run(lambda: helper.sync_status(id)).wait_or(timeout=10)
