"""One job on a language model, on two processes of one thread against one."""

import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

import cores
import pandas as pd
from language import write_corpus
from racing import table

JOB = "problem=source_weights repeats=1 folds=0 control=false threads=1 logger=none report=false"
JOB += " T=4 eval_every=1 data.n_train=512 data.n_val=64 data.n_test=16"
#: Each with its outer steps.
BATCHES = {32: 21, 256: 13, 1024: 5}


def step_seconds(overrides: list[str], processes: int, folder: Path) -> float:
    """The median by the clock, without the first step."""
    cores.use(processes)
    command = [sys.executable, "-m", "bistable", *overrides, f"trainer.devices={processes}"]
    subprocess.run([*command, f"hydra.run.dir='{folder}'"], check=True, capture_output=True)
    cores.use(1)
    return float(pd.read_csv(folder / "timing.csv")["seconds"][1:].diff().median())


def report(options: Namespace) -> None:
    if len(cores.AVAILABLE) < 2:
        print("Two processes are not measured, since there is one core.\n")
        return
    with tempfile.TemporaryDirectory() as scratch:
        corpus, columns = write_corpus(folder := Path(scratch)), {}
        for size, K in BATCHES.items():
            job = [*corpus, *JOB.split(), f"K={K}"]
            job += [f"{level}.batch_size={size}" for level in ("inner", "outer")]
            rounds = [
                [step_seconds(job, n, folder / f"{size} {round} {n}") for n in (1, 2)]
                for round in range(max(options.rounds // 3, 1))
            ]
            columns[f"batches of {size}"] = {
                "one process": f"{1e3 * statistics.median(one for one, _ in rounds):.0f} ms",
                "two processes": f"{statistics.median(one / two for one, two in rounds):.2f}×",
            }
        table("An outer step of `tiny_lm` at T = 4", columns)
