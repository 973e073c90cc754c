import subprocess
import sys

import pytest

from tests.stored_runs import write_run
from tests.support import QUIET, TINY, mentions, metrics_by_job, summary_of

OPTUNA = "-m hydra/sweeper=optuna"
# What each message must name, in this order. Any words may stand in place of the dots.
CASES = {
    "K=0": "K=0 ... greater than 0",
    "T=-1": "T=-1",
    "K=many": "valid integer",
    "solver=ssgd T=4": "SSGD ... T=4 ... T=1",
    "inner.lr=-0.1": "inner.lr=-0.1",
    "outer.lr=nan": "finite number",
    "data.noise=1.5": "data.noise=1.5",
    "data.n_train=9000": "10000 ... 14000",
    "inner.lrr=1": "Did you mean 'inner.lr'",
    "+repeat=3": "repeat is not a key",
    "+data.nose=0": "Did you mean 'noise'",
    "+solver.simultaneous=true": "solver.simultaneous is not a key",
    "solver=tsdg": "stocbio, tsgd, ttsa, ud",
    "T=1,2": "Add -m",
    "K": "K ... key=value",
    "device=cuda:99": "device=cuda:99 ... available",
    "model.activation=gelu": "model.activation=gelu",
    "model._target_=nowhere.Net": "nowhere.Net",
    "optimizer.momentum=-1": "Invalid momentum",
    "hypergradient=direct": "gradient ... zero",
    "hypergradient=cg hypergradient.iterations=0": "hypergradient.iterations=0",
    "problem=features model=linear": "layers",
    "problem=convex data=logistic": "data=regression alone",
    "solver=sgd problem=reweighting": "do not go together",
    "stability.neighbours=11 data.n_val=10": "at most 10",
    "bounds.check=true": "Set stability.neighbours",
    "repeats=100000000": "GB ... repeats",
    "data.label=kind": "data.label ... data=arrays ... data=table",
    "trainer.precision=bf16-true": "too coarse",
    "trainer.precision=64-true": "Set dtype=float64",
    "+trainer.strategy=fsdp": "trainer.devices ... trainer.num_nodes",
    "+trainer.max_steps=3": "max_steps ... K",
    "+trainer.gradient_clip_val=1": "gradient_clip_val ... replicas",
    "+trainer.max_tim=3": "Did you mean 'max_time'",
    "objective=val_los": "Did you mean 'val_loss'",
    "figure=curve": "Did you mean 'curves'",
    "-m hydra.run.dir=out": "Write hydra.sweep.dir=",
    "hydra.sweep.dir=out": "Write hydra.run.dir=",
    "-m hypergradient=cg,unrolled hypergradient.damping=1": "Choose one, for every job",
    "-m hypergradient=cg,neumann hypergradient.dampng=1": "Did you mean 'hypergradient.damping'",
    "-m hydra.launcher.n_job=2 hydra/launcher=joblib": "hydra.launcher.n_job is not a key",
    "--config-dir nowhere K=1": "nowhere is not a folder",
    f"{OPTUNA} objective=mine": "better ... objective=mine",
    f"{OPTUNA} objective=[auroc,mine]": "better ... mine",
    f"{OPTUNA} objective=[auroc,gap] hydra.sweeper.direction=maximize": "one for each objective",
    f"{OPTUNA} hydra.sweeper.direction=up": "=minimize or =maximize",
    f"{OPTUNA} hydra.sweeper.storage=sqlite:///nowhere/x.db": "storage cannot be opened",
    "K=5 epochs=120": "Leave out K",
    "eval_every=2 eval_epochs=1": "eval_every ... eval_epochs",
    "inner.gamma=0.5": "without inner.schedule=step",
    "inner.schedule=cosin": "'cosine'",
    "inner.schedule=step inner.milestones=[80,120]": "less than 1",
    "K=null budget=1000 epochs=2": "leave out any budget",
    "-m K=1,2 budget=1000": "budget has no effect",
    "bounds.gamma=1": "without bounds.check=true",
    "tuning.repeats=2": "without tune",
    "-m T=1,2 tune=[T] objective=test_loss": "heldout_loss",
    "+optimizer.lr=0.1": "Set outer.lr",
    "+outer.betas=[0.5,0.9]": "Use optimizer=adam",
    "solver=sgd inner.eps=0.1": "inner.eps has no effect",
    "data.noise=0 data.noise_kind=other": "Set data.noise above 0",
    f"seed={2**63}": "less than",
    "trainer.devices=1000": "1000 processes",
    "--resume nowhere": "nowhere ... no run",
    "--resume nowhere --cfg job": "--resume ... --cfg",
    "--trust-code K=1": "without --resume",
    "-m K=0 T=1,2": "K=0",
    "-m experiment=stability solver=sgd": "No case of this experiment",
}


@pytest.mark.parametrize("arguments", CASES)
def test_one_message_and_no_files(bistable, tmp_path, arguments):
    outcome = bistable(*arguments.split(), fails=True)
    assert mentions(outcome.err, *CASES[arguments].split(" ... "))
    said = [line for line in outcome.err.splitlines() if not line.startswith("Compiling ")]
    assert len(said) == 1 and outcome.out == ""
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "arguments", [["hydra.run.dir=file/out"], ["-m", "hydra.sweep.dir=file/out"]]
)
def test_unwritable_output_folder(bistable, tmp_path, arguments):
    (tmp_path / "file").touch()
    errors = bistable(*arguments, fails=True).err
    assert "Cannot write file/out" in errors and "hydra.run.dir=" in errors


def test_a_report_that_cannot_be_written_advises_its_own_flag(report, tmp_path):
    write_run(tmp_path / "run")
    (tmp_path / "file").touch()
    errors = report("run", "--out", "file/out").err
    assert "Cannot write file/out" in errors and "--out DIR" in errors and "hydra" not in errors


def test_only_tensorboard_is_cured_by_tensorboard(bistable, module):
    module("mine", "def callback(): import absent_package")
    errors = bistable(*TINY, "K=1", "+callbacks.c._target_=mine.callback", fails=True).err
    assert "absent_package" in errors and "tensorboard" not in errors.lower()


def test_a_seed_beyond_32_bits_is_one_of_its_own(bistable):
    seeds = 5_000_000_000, 5_000_000_000 % 2**32
    bistable("-m", *TINY, "K=1", "T=1", f"seed={seeds[0]},{seeds[1]}", "hydra.sweep.dir=out")
    assert len(set(metrics_by_job("out").values())) == 2


@pytest.mark.parametrize(("epochs", "K"), [("0.5", 15), ("150", 4500), ("null", 1800)])
def test_epochs_that_are_asked_for_are_taken(bistable, epochs, K):
    """60 samples in batches of 2, so an epoch is 30 steps."""
    stop = ["inner.batch_size=2", "T=1", "trainer.max_time=00:00:00:00", "hydra.run.dir=out"]
    bistable(*TINY, "K=null", f"epochs={epochs}", *stop)
    assert summary_of("out")["K"] == K


def test_control_characters_are_shown_and_not_sent(bistable):
    errors = bistable("--config-dir", "a\x1b[2Jb\u202e", fails=True).err
    assert r"a\x1b[2Jb\u202e is not a folder" in errors


def test_a_run_in_which_all_diverge_fails_and_keeps_its_rows(bistable):
    outcome = bistable(
        *TINY, "inner.lr=1e9", "K=50", "T=2", "eval_every=5", "hydra.run.dir=out", fails=True
    )
    assert mentions(outcome.err, "diverged", "inner.lr")
    summary = summary_of("out")
    assert (summary["status"], summary["k"], summary["diverged_repeats"]) == ("diverged", 5, [0, 1])


def test_an_error_in_the_users_model_leaves_its_traceback_in_a_file(bistable, tmp_path):
    (tmp_path / "faulty.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Linear):\n"
        "    def __init__(self): super().__init__(784, 10)\n"
        "    def forward(self, u):\n"
        "        return 1 / 0 if self.training else super().forward(u.flatten(1))\n"
    )
    outcome = bistable(*QUIET, "model._target_=faulty.Net", "hydra.run.dir=out", fails=True)
    assert "ZeroDivisionError" in outcome.err
    assert "faulty.py" in (tmp_path / "out" / "error.log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("argument", ["--help", "Kk=3", "K=0"])
def test_help_and_mistakes_import_nothing_heavy(tmp_path, argument):
    script = (
        "import atexit, sys; from bistable.cli.main import main;"
        "atexit.register(lambda: print({'torch', 'pandas', 'wandb'} & set(sys.modules))); main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, argument], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.endswith("set()\n")
    assert ("outer steps" in done.stdout) == (argument == "--help")
