"""What each command and each public function takes, on a small and on a large input.

Commands run on two cores in processes of their own, imports included. Functions run in this
process on one thread, after a first call that imports what they need.
"""

import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import cores
import numpy as np
import pandas as pd
from language import write_corpus
from matplotlib.figure import Figure
from racing import table

import bistable as bs

#: For each size: the rows and the columns of a table, and the jobs of a sweep.
SIZES = {"small": (300, 10, 2), "large": (2000, 640, 8)}
TABLE = "data=table data.train=rows.csv data.label=label K=2 repeats=2"
QUIET = "logger=none report=false"
Seconds = dict[str, float]


def command(arguments: str, module: str = "main", source: str = "", fails: bool = False) -> float:
    """Return the seconds that a command takes by the clock. `source` holds another bistable."""
    env = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    env |= {"WANDB_MODE": "offline"} | ({"PYTHONPATH": source} if source else {})
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    script = f"from bistable.cli.{module} import main; main()"
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments.split()], env=env, capture_output=True, text=True
    )
    if bool(done.returncode) != fails:
        raise SystemExit(f"`{arguments}` ended with code {done.returncode}:\n{done.stderr}")
    return time.perf_counter() - start


def commands(size: str) -> Seconds:
    """Time the commands. A small job has the bundled digits, and a large one the wide table."""
    seeds = f"seed=range({SIZES[size][2]})"
    run = f"{'K=2' if size == 'small' else TABLE} hydra.run.dir=run"
    sweep = f"-m K=2 {seeds} hydra.sweep.dir=sweep"
    split = f"-m K=2 T=2 repeats=1 {seeds} {QUIET} trainer.devices=2 hydra.sweep.dir=split"
    return {
        "`bistable --help`": command("--help"),
        "a mistyped key": command(f"{run} repaets=2", fails=True),
        "a run of two steps": command(run),
        "the same run again": command(run),
        "`bistable --resume`, finished": command("--resume run"),
        "a sweep of such runs on the digits": command(sweep),
        "the same sweep again": command(sweep),
        "a sweep with `trainer.devices=2`": command(split),
        "`bistable-report` on the sweep": command("sweep", "report"),
    }


def functions(size: str, frame: pd.DataFrame) -> Seconds:
    """Time the public functions, in a folder that holds the table and the commands' sweep."""
    rows, _, jobs = SIZES[size]
    here = Path(tempfile.mkdtemp(dir="."))
    split = bs.Split(n_train=rows, n_val=rows // 2, n_test=rows // 2, noise=0.5)
    overrides = [*TABLE.split(), *QUIET.split(), "hydra/launcher=basic"]
    digits = ["K=2", *QUIET.split(), "hydra/launcher=basic", f"seed=range({jobs})"]
    swept = bs.Sweep("sweep")

    def replicas() -> bs.Replicas:
        return bs.Replicas(bs.mnist10k(), split, repeats=jobs, swap=True)

    def solver() -> bs.TSGD:
        return bs.TSGD(bs.Reweighting(), replicas(), inner=bs.Level(lr=0.01), outer=bs.Level(lr=5))

    def trained() -> Path:
        return next((here / "table").glob("*/summary.json")).parent

    calls: dict[str, Callable[[], object]] = {
        "`mnist10k` and `Replicas`": replicas,
        "`run`, two steps": lambda: bs.run(solver(), here / "run", K=2),
        "`sweep`, two steps on the digits": lambda: bs.sweep(digits, here / "digits"),
        "`sweep`, one job on the table": lambda: bs.sweep(overrides, here / "table"),
        "`resume`, finished": lambda: bs.resume(here / "digits"),
        "`load_run`": lambda: bs.load_run(trained()),
        "`load_variables`": lambda: bs.load_variables(trained()),
        "`load_model`": lambda: bs.load_model(trained()),
        "`predict`, one row": lambda: bs.predict(trained(), frame.head(1)),
        "`predict`, all rows": lambda: bs.predict(trained(), frame),
        "`Sweep` and its `results`": lambda: bs.Sweep("sweep").results(),
        "`plot`": lambda: bs.plot(Figure().add_subplot(), swept, "k", "val_loss"),
        "`write_report`": lambda: bs.write_report("sweep"),
        "`clean`": lambda: bs.clean(frame.drop(columns="label"), frame["label"]),
    }
    seconds = {}
    for name, call in calls.items():
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            start = time.perf_counter()
            call()
            seconds[name] = time.perf_counter() - start
    return seconds


def write_table(rows: int, columns: int) -> pd.DataFrame:
    """Write and return a table in which every eighth column holds categories."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, rows)
    values = rng.normal(size=(3, columns))[labels] + rng.normal(size=(rows, columns))
    frame = pd.DataFrame(values.round(4)).add_prefix("column ")
    kinds = {name: rng.choice([*"abc"], rows) for name in frame.columns[::8]}
    frame = frame.assign(**kinds).copy().assign(label=labels)
    frame.to_csv("rows.csv", index=False)
    return frame


@contextmanager
def other_programs() -> Iterator[None]:
    """Keep both cores busy."""
    programs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        yield
    finally:
        for program in programs:
            program.kill()
            program.wait()


def threads_against_one(job: str) -> dict[str, str]:
    """Return the time of a job's steps with the default threads, relative to one thread."""

    def steps(threads: str) -> float:
        folder = tempfile.mkdtemp(dir=".")
        command(f"{job} {QUIET} threads={threads} hydra.run.dir='{folder}'")
        return float(pd.read_csv(Path(folder, "timing.csv"))["seconds"].iloc[-1])

    def ratio() -> float:
        return statistics.median(steps("null") / steps("1") for _ in range(3))

    free = ratio()
    with other_programs():
        busy = ratio()
    return {"on free cores": f"{free:.2f}×", "beside two busy programs": f"{busy:.2f}×"}


def launches_against(source: str) -> dict[str, dict[str, str]]:
    """Return the time of a first and of a second launch, relative to the bistable in `source`."""
    command("K=2 hydra.run.dir=warm", source=source)  # which compiles its fast path
    ratios = {
        name: command("K=2 hydra.run.dir=new") / command("K=2 hydra.run.dir=old", source=source)
        for name in ("a run of two steps", "the same run again")
    }
    return {"time": {name: f"{ratio:.2f}×" for name, ratio in ratios.items()}}


def report(options: Namespace) -> None:
    timed: dict[str, dict[str, Seconds]] = {"Seconds of a command": {}, "Seconds of a call": {}}
    by_command, by_call = timed.values()
    for size, (rows, columns, _) in SIZES.items():
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
            frame = write_table(rows, columns)
            cores.use(2)
            if size == "small":
                command("K=2 hydra.run.dir=warm")  # which compiles the fast path, if need be
            by_command[size] = commands(size)
            cores.use(1)
            if size == "small":
                functions(size, frame)
            by_call[size] = functions(size, frame)
    for title, by_size in timed.items():
        table(title, {s: {n: f"{t:.2f}" for n, t in each.items()} for s, each in by_size.items()})

    against = options.against and str(Path(options.against, "src").resolve())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
        cores.use(2)
        corpus = " ".join(write_corpus(Path()))
        jobs = {
            "`problem=source_weights`": f"{corpus} problem=source_weights repeats=1 K=6",
            "`model=cnn`": "model=cnn T=4 repeats=2 K=40 data.n_train=200 data.n_val=200",
        }
        columns = {name: threads_against_one(job) for name, job in jobs.items()}
        table("Time with the default threads, against one", columns)
        if against:
            table("Against the other checkout", launches_against(against))
        cores.use(1)
