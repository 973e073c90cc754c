"""`bistable.sweep`."""

import logging
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hydra
import numpy as np
import pytest
import torch
from hydra.core.hydra_config import HydraConfig

from bistable import InputError
from bistable.cli.in_python import sweep
from tests.support import ROOT, TINY, metrics_by_job, summary_of

GRID = [*TINY, "solver=tsgd,soba", "K=2", "T=1"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def state_of_the_process():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    draws = [random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()]
    logs = [logging.getLogger("mine").disabled, logging.root.level, *logging.root.handlers]
    system = [Path.cwd(), dict(os.environ), list(sys.argv), list(sys.path), sys.excepthook]
    return handlers, draws, logs, system, torch.get_num_threads(), HydraConfig().cfg


@pytest.mark.slow
def test_it_does_what_the_command_does(bistable):
    results = sweep(GRID, "a b,é").results()
    bistable("-m", *GRID, "hydra.sweep.dir=command")
    assert len(results) == 2 and metrics_by_job("a b,é") == metrics_by_job("command")
    ours, theirs = (summary_of(f"{folder}/solver=soba") for folder in ("a b,é", "command"))
    assert (ours["command"], ours["config"]) == (theirs["command"], theirs["config"])


@pytest.mark.slow
def test_it_works_twice_and_leaves_the_process_as_it_was(tmp_path):
    Path("own.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.2"):
        before = state_of_the_process()
        sweep([*GRID, "threads=2", "hydra.job.chdir=true"], "first")
        with pytest.raises(InputError, match="1 of 2"):
            sweep([*TINY, "K=1", "T=0,1"], Path("second"))
        assert state_of_the_process() == before
        assert hydra.compose("own").answer == 42 and str(hydra.version.getbase()) == "1.2"


def test_an_experiment_of_ones_own_from_another_thread():
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/own.yaml").write_text(
        "# @package _global_\nhydra: {sweeper: {params: {T: '1,2'}}}"
    )
    with ThreadPoolExecutor() as pool:
        done = pool.submit(sweep, ["experiment=own", "--config-dir", "mine", *TINY, "K=1"], "out")
    assert done.result().values("T") == [1, 2]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["inner.lrr=1"], "Did you mean 'inner.lr'"),
        (["K=0"], "K=0 is not allowed"),
        (["solver=tsdg"], "does not exist"),
        (["K"], "key=value"),
        (["--nothing"], "reason printed above"),
        (["--cfg", "job"], "starts no sweep"),
        ("K=1,2", "list of strings"),
    ],
)
def test_bad_input_is_raised(overrides, message):
    with pytest.raises(InputError, match=message):
        sweep(overrides, "out")
    assert not Path("out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_is_raised_and_the_same_call_continues(monkeypatch, presses):
    def note(solver):
        for press in range(presses if solver.k == 2 and not Path("pressed").exists() else 0):
            Path("pressed").touch()
            time.sleep(1.1 * press)
            signal.raise_signal(signal.SIGINT)
        return {}

    monkeypatch.setattr(sys.modules["__main__"], "note", note, raising=False)
    overrides = [*TINY, "K=4", "T=1", "eval_every=1", "+measurements.m._target_=__main__.note"]
    with pytest.raises(KeyboardInterrupt):
        sweep(overrides, "out")
    assert summary_of("out/job")["k"] < 4
    assert sweep(overrides, "out").results()["status"].tolist() == ["finished"]


SCRIPT = """
import sys, psutil, pytest, torch, bistable
hook, sweep = sys.excepthook, bistable.sweep
def define(activation):
    class Net(torch.nn.Sequential):
        def __init__(self):
            super().__init__(torch.nn.Flatten(), torch.nn.Linear(784, 10), activation())
    return Net
own = [*sys.argv[1:], "K=2", "T=1,2", "threads=1", "model._target_=__main__.Net"]
workers = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
Net = define(torch.nn.Tanh)
sweep(own + workers, "workers")
assert not [p for p in psutil.Process().children() if "popen_loky" in " ".join(p.cmdline())]
sweep(own, "workers")  # which is no edit
sweep(own, "here")
Net = define(torch.nn.ReLU)
sweep(own, "edited")
with pytest.raises(bistable.InputError, match="accept_edits"):
    sweep(own, "workers")
assert sys.excepthook is hook
"""


@pytest.mark.slow
def test_the_callers_classes_reach_joblibs_workers():
    small = [override for override in TINY if not override.startswith("model")]
    done = subprocess.run([sys.executable, "-c", SCRIPT, *small], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert metrics_by_job("workers") == metrics_by_job("here") != metrics_by_job("edited")


@pytest.mark.slow
def test_the_example_notebook_runs_in_a_kernel(monkeypatch, tmp_path):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(ROOT / "examples/sweep.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # no profile or kernel of the user's
        monkeypatch.setenv(name, str(tmp_path / name))
    NotebookClient(notebook, timeout=600, startup_timeout=300).execute()  # on 127.0.0.1
    table, figure = (cell.outputs[-1]["data"] for cell in cells[-2:])
    assert table["text/plain"].count("finished") == 4 and "image/png" in figure
    assert len(list(Path("outputs/notebook").glob("*/wandb/offline-run-*"))) == 4
