"""A run in Weights & Biases. It mirrors the run folder, and can never stop a job."""

import math
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from bistable.core.errors import InputError
from bistable.measurements.table import KEYS, RowErrors, free_name
from bistable.report import overfitting_text
from bistable.report.overfitting import answer_of, has_folds, least_at
from bistable.runs.files import UNREACHABLE, finite, write_text
from bistable.runs.reading import Run
from bistable.runs.summary import Summary
from bistable.tracking.dashboard import Dashboard
from bistable.tracking.keys import keys_of
from bistable.tracking.settings import WandbSettings, logged_in, release, session

OPTIONS: dict[str, Any] = {
    "silent": True,
    "show_warnings": False,
    # What W&B would collect of its own accord. The terminal shows users' columns and classes.
    "console": "off",
    "save_code": False,
    "disable_git": True,
    "host": "",
    "program": "bistable",
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "finish_timeout_raises": True,
}
# In seconds. A timeout that the user has set for W&B wins.
TIMEOUTS: dict[str, Any] = {"init_timeout": 15, "finish_timeout": 120}
# W&B refuses a table of more than 200,000 rows.
MOST_ROWS = 200_000


@dataclass(frozen=True)
class Group:
    """A sweep, as a group of W&B runs. Its jobs' folders lie `depth` levels below `folder`."""

    name: str
    folder: Path
    depth: int = 1


class WandbRun:
    """A W&B run whose methods never fail. Its first failure goes to `warn`, and it then is idle."""

    def __init__(
        self, settings: WandbSettings, warn: Callable[[str], None], group: Group | None = None
    ) -> None:
        self.settings, self.warn, self.group = settings, warn, group
        self.run: Any = None
        self.online = False
        #: For the user: its address, or how to upload it.
        self.where: str | None = None
        #: The last step that it holds.
        self.k = -1
        self._T = 1
        self._config: dict[str, Any] = {}
        self._dashboard: Dashboard | None = None

    @property
    def active(self) -> bool:
        """Whether the run has started, and has neither finished nor failed."""
        return self.run is not None

    def start_job(self, folder: Path, summary: Summary, id: str, name: str, k: int = -1) -> None:
        """Start or continue the W&B run of a training job.

        `k` is the last step that earlier offline records hold. Online, the service is asked
        instead.
        """
        self._config = job_config(summary)
        self.start(folder, id=id, name=name, job_type="train", config=self._config)
        self._T = 1 if "T" in summary.ignored or summary.single_level else summary.config["T"]
        with self._forgiving():
            self.k = int(self.run.summary.get("k", -1)) if self.online else k

    def start(self, folder: Path, **identity: Any) -> None:
        """Start online if possible, and otherwise offline. `identity` goes to `wandb.init`."""
        with self._forgiving():
            if (mode := self.settings.wanted_mode()) == "disabled":
                return
            why = self._connect(folder, identity) if mode == "online" else "as asked"
            if self.run is None:
                self.run = self._init(folder, "offline", identity)
                self.where = f"W&B is offline, {why}. To upload later: {self._upload(folder)}"

    def _connect(self, folder: Path, identity: dict[str, Any]) -> str:
        """Start online, or return why not. A sweep waits for the service only once."""
        mark = self.group and self.group.folder / UNREACHABLE
        if mark and mark.exists():
            self.warn(mark.read_text(encoding="utf-8"))
        else:
            try:
                if not logged_in():
                    if self.settings.mode == "online":
                        self.warn("W&B stays offline, as you are not logged in. Run `wandb login`.")
                    return "as you are not logged in (`wandb login`)"
                self.run, self.online = self._init(folder, "online", identity), True
            except Exception as error:
                self._give_up("could not go online", error, "Check the network and `wandb login`.")
            else:
                page = self.group and f"{self.run.project_url}/groups/{quote(self.group.name)}"
                self.where = f"W&B: {page or self.run.url}"
                return ""
        return "as it could not connect"

    def _init(self, folder: Path, mode: Any, identity: dict[str, Any]) -> Any:
        """Call `wandb.init`, and free the run's id if that fails."""
        import wandb

        current = session()
        timeouts = {name: s for name, s in TIMEOUTS.items() if name not in current.model_fields_set}
        agent = current.sweep_id
        # An agent has one id for the whole command. In a sweep, that is for the summary run.
        if self.group and identity["job_type"] == "train":
            current.sweep_id = None
        try:
            return wandb.init(
                project=self.settings.project_name(),
                entity=self.settings.entity,
                dir=os.environ.get("WANDB_DIR") or folder,
                group=self.group.name if self.group else None,
                mode=mode,
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(**OPTIONS | timeouts),
                **identity,
            )
        except wandb.Error:  # an id that is in use raises another error, and must not be freed
            release((current.sweep_id and current.run_id) or identity["id"])
            raise
        finally:
            current.sweep_id = agent

    def _upload(self, folder: Path) -> str:
        """Return the command that uploads the offline records, the same for all jobs of a sweep."""
        root = os.environ.get("WANDB_DIR")
        if root or not self.group or not self.group.depth:
            return f"wandb sync {shlex.quote(str(Path(root or folder, 'wandb').absolute()))}"
        (self.group.folder / "wandb").mkdir(exist_ok=True)  # the summary's, if there will be one
        top = shlex.quote(str(self.group.folder.absolute()))
        return f"wandb sync {top}/{'*/' * self.group.depth}wandb {top}/wandb"

    def log_metrics(
        self,
        metrics: pd.DataFrame,
        row_error: RowErrors,
        progress: Callable[[int], Mapping[str, float]],
        weights: Mapping[str, Any] | None,
        weights_at: int,
    ) -> None:
        """Log the evaluations that the run lacks, with k as W&B's step, so that none comes twice.

        Args:
            metrics: Rows of `metrics.csv`.
            row_error: Gives the noise that shared rows add to a metric at a step.
            progress: Gives the costs and step sizes at a step.
            weights: The histograms of the samples' weights, if the problem has any.
            weights_at: The step that these histograms are from.
        """
        if not self.active:
            return
        with self._forgiving():
            dashboard = self._dashboard_for(list(metrics.columns[metrics.notna().any()]))
            for k, rows in metrics[metrics["k"] > self.k].groupby("k"):
                known = {name: v for name, v in progress(int(k)).items() if math.isfinite(v)}
                record = dashboard.record(rows, row_error, weights if k == weights_at else None)
                record |= known | {"KT": int(k) * self._T}
                self.run.log(record, step=int(k), commit=True)
                self.k = int(k)

    def _dashboard_for(self, columns: list[str]) -> Dashboard:
        """Return the job's dashboard, and define its keys in W&B unless that has been done.

        The run's config gets the name behind each key that differs from it.
        """
        earlier = list(self._dashboard.keys) if self._dashboard else []
        if self._dashboard is None or not {*earlier, *KEYS}.issuperset(columns):
            self._dashboard = Dashboard([*earlier, *columns], self._config)
            for key, options in self._dashboard.definitions().items():
                self.run.define_metric(key, **options)
            if renamed := {key: name for name, key in self._dashboard.keys.items() if key != name}:
                self.run.config.update({"metric_names": renamed}, allow_val_change=True)
        return self._dashboard

    def log_files(self, pictures: list[Path], tables: Mapping[str, pd.DataFrame]) -> None:
        """Log pictures under the stems of their files, and tables under their names."""
        if self.run is None:
            return
        with self._forgiving():
            import wandb

            record: dict[str, Any] = {}
            for name, table in tables.items():
                table = table.infer_objects().head(MOST_ROWS)
                mixed = table.columns[table.dtypes == "object"]
                record[name] = wandb.Table(dataframe=table.astype(dict.fromkeys(mixed, str)))
            for path in pictures:
                record[free_name(path.stem, record)] = wandb.Image(str(path))
            self.run.log({key: record[name] for name, key in keys_of(record).items()})

    def log_answer(self, run: Run) -> None:
        """Put the run's known faults and its answer about overfitting into its summary."""
        if self.run is None:
            return
        sentences = [*run.known_faults, *(each.text for each in overfitting_text.findings(run))]
        values = answer_of(run).values()
        if has_folds(run):
            values["best_k"] = least_at(run)
        if sentences:
            # A user's metric keeps its place in the summary.
            taken = {key.lower() for key in keys_of(run.courses).values()}
            free = {free_name(name, taken): value for name, value in values.items()}
            self.say(" ".join(sentences), **finite(free))

    def say(self, answer: str, **values: Any) -> None:
        """Put the answer and values into the summary. The answer also fills empty notes."""
        if self.run is None:
            return
        with self._forgiving():
            if self.run.notes in (None, "", self.run.summary.get("answer")):
                self.run.notes = answer
            for key in values:  # or each number would get a panel with one bar
                self.run.define_metric(key, hidden=True)
            self.run.summary.update({"answer": answer} | values)

    def finish(self, status: str) -> None:
        """End the run, with an exit code of 1 unless `status` is "finished"."""
        if self.run is None:
            return
        with self._forgiving():
            run, self.run = self.run, None
            run.summary["status"] = status
            run.finish(exit_code=int(status != "finished"))

    def _give_up(self, what: str, error: Exception, cure: str) -> None:
        """Warn of a failure, and store the text for the sweep's other jobs.

        They repeat it word for word, so that the terminal shows it once.
        """
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        text = f"W&B {what} ({reason}). {cure}"
        if self.group:
            with suppress(InputError):
                write_text(self.group.folder / UNREACHABLE, text)
        self.warn(text)

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        """Turn any error of W&B into a warning, and end the run."""
        try:
            yield
        except InputError:  # from a `warn` that does not forgive
            raise
        except Exception as error:
            run, self.run, self.online = self.run, None, False
            later = "`bistable-report DIR --send` sends them later."
            self._give_up("failed", error, f"The run folders hold all results, and {later}")
            with suppress(Exception):
                run.finish(exit_code=1)


def job_config(summary: Summary) -> dict[str, Any]:
    """Return the config of a job's W&B run."""
    return summary.config | {"K": summary.K, "choices": summary.choices}
