"""A run in Weights & Biases. It mirrors the run folder, and can never stop a job."""

import configparser
import netrc
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlparse

import pandas as pd
from pydantic.dataclasses import dataclass

from bistable.arguments import explained
from bistable.metrics import summarise
from bistable.settings import STRICT


@dataclass(frozen=True, config=STRICT, kw_only=True)
class WandbSettings:
    """`conf/logger/wandb.yaml` describes each field."""

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str = "bistable"
    entity: str | None = None
    share_samples: bool = False

    @classmethod
    def of(cls, logger: Mapping[str, Any]) -> Self:
        """From the config's `logger`. One with a `_target_` takes the place of W&B."""
        if logger.get("_target_"):
            return cls(mode="disabled")
        with explained("logger"):
            return cls(**{key: value for key, value in logger.items() if key != "_target_"})


def logged_in() -> bool:
    """Whether there are credentials. W&B's own check would call the service."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    saved = configparser.ConfigParser(interpolation=None)  # where `wandb login --host` writes
    with suppress(configparser.Error):
        saved.read(
            Path(os.environ.get("WANDB_CONFIG_DIR", "~/.config/wandb"), "settings").expanduser()
        )
    server = saved.get("default", "base_url", fallback="https://api.wandb.ai")
    host = urlparse(os.environ.get("WANDB_BASE_URL", server)).netloc
    for path in (os.environ.get("NETRC") or "~/.netrc", "~/_netrc"):
        with suppress(OSError, netrc.NetrcParseError):
            return host in netrc.netrc(Path(path).expanduser()).hosts
    return False


def mode_for(settings: WandbSettings) -> Any:
    """The mode for `wandb.init`. None leaves it to W&B's own settings, online by default."""
    wanted = os.environ.get("WANDB_MODE") if settings.mode == "auto" else settings.mode
    return wanted if wanted in ("offline", "disabled") or logged_in() else "offline"


class WandbRun:
    """After its first failure, which goes to `warn`, it does nothing."""

    def __init__(self, settings: WandbSettings, warn: Callable[[str], None]) -> None:
        self.settings, self.warn = settings, warn
        self.run: Any = None

    @property
    def active(self) -> bool:
        return self.run is not None

    def start(self, folder: Path, **identity: Any) -> None:
        mode = mode_for(self.settings)
        if mode == "disabled":
            return
        if (self.settings.mode, mode) == ("online", "offline"):
            self.warn("W&B stays offline, as you are not logged in. Run `wandb login`.")
        with self._forgiving():
            if mode == "offline":
                os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
            import wandb

            # The terminal shows users' columns and classes, so it is not captured.
            options = wandb.Settings(
                silent=True,
                show_warnings=False,
                console="off",
                save_code=False,
                x_disable_meta=True,
                x_disable_stats=True,
                init_timeout=30,
                finish_timeout=120,
            )
            self.run = wandb.init(
                project=self.settings.project,
                entity=self.settings.entity,
                dir=folder,
                mode=mode,
                resume=None if mode == "offline" else "allow",
                reinit="create_new",
                settings=options,
                **identity,
            )
            self.run.define_metric("*", step_metric="k")

    def log_evaluation(self, rows: pd.DataFrame, weights: Mapping[str, Any] | None) -> None:
        if self.run is None:
            return
        record: dict[str, Any] = {"k": int(rows["k"].iloc[0])}
        record["diverged"] = int(rows["diverged"].sum())
        for name, value in summarise(rows).items():
            record[name] = value.mean
            if value.n > 1:
                record[f"low/{name}"] = value.mean - value.interval
                record[f"high/{name}"] = value.mean + value.interval
        with self._forgiving():
            import wandb

            for kind in ("right", "wrong") if weights else ():
                assert weights is not None
                counts = weights[kind], weights["edges"]
                record[f"weights/{kind}"] = wandb.Histogram(np_histogram=counts)
            self.run.log(record)

    def log_files(self, pictures: list[Path], tables: Mapping[str, pd.DataFrame]) -> None:
        if self.run is None:
            return
        with self._forgiving():
            import wandb

            record: dict[str, Any] = {path.stem: wandb.Image(str(path)) for path in pictures}
            for name, table in tables.items():
                mixed = table.columns[table.dtypes == "object"]
                record[name] = wandb.Table(dataframe=table.astype(dict.fromkeys(mixed, str)))
            self.run.log(record)

    def finish(self, status: str) -> None:
        if self.run is None:
            return
        with self._forgiving():
            self.run.summary["status"] = status
            self.run.finish(exit_code=int(status != "finished"))
        self.run = None

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            run, self.run = self.run, None
            reason = (str(error).splitlines() or [type(error).__name__])[0]
            self.warn(f"W&B failed ({reason}). The run folders hold all results.")
            with suppress(Exception):
                run.finish(exit_code=1)
