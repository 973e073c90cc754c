"""One job on several processes, with Gloo on loopback."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch

from bistable import InputError, load_run, load_variables
from bistable.distributed.ranks import Ranks, ranks_for
from tests.support import BISTABLE, QUIET, ROOT, SLOWLY, TINY, isolated, summary_of

TWO = "trainer.devices=2"
UNEVEN = "dtype=float64 repeats=2 inner.batch_size=7 outer.batch_size=5 eval_every=2"
DIGITS = "data.n_train=60 data.n_val=41 data.n_test=31"
DROPOUT = f"{DIGITS} model.hidden=[8] model.dropout=0.3"
TEXT = ROOT / "examples/text"
CORPUS = f"problem=source_weights data=corpus data.train={TEXT}/sources data.val={TEXT}/target.txt"
CORPUS += " data.n_val=20 data.n_train=80 data.root=cache model.width=16 model.dropout=0.2 folds=2"
CASES = [
    *(f"{DROPOUT} solver={name}" for name in ("tsgd", "soba", "f2sa", "saba", "bome", "amigo")),
    *(f"{DROPOUT} hypergradient={name}" for name in ("cg", "finite_difference")),
    f"{DROPOUT} problem=weight_net inner.optimizer=adam stability.neighbours=2 model.shift=2",
    f"{DROPOUT} problem=distillation model=mlp",
    f"{DROPOUT} solver=sgd",
    f"{DROPOUT} solver=l2rw inner.momentum=0.9",
    f"{DROPOUT} solver=baseline solver.kind=oracle",
    f"{DIGITS} model=linear solver=soba",
    f"{DIGITS} model=lenet data.augment=true",
    f"{DIGITS} problem=few_shot problem.method=maml model.channels=[4] inner.batch_size=null",
    CORPUS,
    f"{CORPUS} hypergradient=unrolled",
]
LONG = [*TINY, *UNEVEN.split(), "model.dropout=0.3", "T=2", "K=40", "checkpoint_every=0"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--master-addr=127.0.0.1"]


def launched(*command):
    done = subprocess.run(isolated([*command]), capture_output=True, text=True, timeout=900)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done


def settled(*lines):
    """A later value of a key replaces an earlier one."""
    return " ".join({pair.split("=")[0]: pair for pair in " ".join(lines).split()}.values())


def assert_same(one, other):
    pd.testing.assert_frame_equal(load_run(one), load_run(other), rtol=1e-9, atol=1e-9)
    torch.testing.assert_close(load_variables(one), load_variables(other), rtol=0, atol=1e-9)


@pytest.mark.slow
def test_under_torchrun_every_job_of_a_sweep_has_the_results_of_one_process(bistable):
    cases = ",".join(f"'{settled(UNEVEN, case)}'" for case in CASES)
    sweep = ["-m", "K=3", "T=2", "logger=none", "report=false"]
    sweep += [f"hydra.sweeper.cases=[{cases}]", "hydra.sweep.subdir=job${hydra.job.num}"]
    done = launched(*TORCHRUN, "-m", "bistable", *sweep, "hydra.sweep.dir=two")
    assert done.stdout.count("Results:") == 1
    bistable(*sweep, "hydra.sweep.dir=one")
    for number in range(len(CASES)):
        assert summary_of(f"two/job{number}")["processes"] == 2
        assert_same(f"one/job{number}", f"two/job{number}")


@pytest.mark.slow
def test_each_process_computes_its_part_on_its_threads_and_one_logs(bistable, module, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    module(
        "seeing",
        """
        import os, torch
        class Net(torch.nn.Linear):
            tested = True
            def forward(self, inputs):
                if torch.distributed.is_initialized() and torch.is_grad_enabled():
                    with open(f"sizes{os.getpid()}", "a") as file:
                        print(len(inputs) * torch.get_num_threads(), file=file)
                return super().forward(inputs.flatten(1))
        def net():
            return Net(784, 10)
        """,
    )
    job = [*DIGITS.split(), "model._target_=seeing.net", "K=2", "T=2", "inner.batch_size=64"]
    bistable(*job, "repeats=1", "threads=1", TWO, "hydra.run.dir=out")
    sizes = [max(map(int, path.read_text().split())) for path in Path().glob("sizes*")]
    assert sizes == [32, 32]
    assert len(list(Path().rglob("*.wandb"))) == 1 and not Path("outputs").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("whom", "number", "code", "said"),
    [
        ("all", signal.SIGINT, 130, "Interrupted. To continue"),
        ("follower", signal.SIGTERM, 143, "Interrupted. To continue"),
        ("follower", signal.SIGKILL, 1, "Process 1 of this job was killed"),
        ("leader", signal.SIGKILL, -9, "Process 0 of this job was killed"),
        ("follower", signal.SIGSTOP, 1, "no longer answers"),
    ],
)
def test_all_end_together_and_the_run_continues(bistable, module, whom, number, code, said):
    module("slowly", SLOWLY)
    job = [*LONG, "+callbacks.slowly._target_=slowly.Slowly"]
    command = [BISTABLE, *job, TWO, "hydra.run.dir=out"]
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE) as leader:
        while not Path("step1").exists() and leader.poll() is None:
            time.sleep(0.05)
        time.sleep(1)
        [follower] = psutil.Process(leader.pid).children()
        os.kill({"all": -leader.pid, "leader": leader.pid, "follower": follower.pid}[whom], number)
        errors = leader.communicate(timeout=60)[1].decode()  # which waits for the follower too
    assert leader.returncode == code and errors.count(said) == 1 and "Traceback" not in errors
    if "Interrupted" in said:
        steps = {int(path.read_text()) for path in Path().glob("step?")}
        assert steps == {summary_of("out")["k"]}
    assert 0 < summary_of("out")["k"] < 40
    Path("hurry").touch()
    bistable(*job, f"trainer.devices={3 if whom == 'all' else 1}", "hydra.run.dir=out")
    bistable(*job, "hydra.run.dir=whole")
    assert_same("out", "whole")


@pytest.mark.slow
def test_the_guides_command_runs(bistable):
    page = (ROOT / "docs/processes.md").read_text()
    own, by_torchrun = page.split("```bash\n")[1].splitlines()[:2]
    assert by_torchrun.split("-m bistable")[1] == own.split(TWO)[1]
    bistable(*own.split()[1:], *QUIET, "hydra.run.dir=out")
    assert summary_of("out")["processes"] == 2


@pytest.mark.slow
def test_two_machines_meet_at_an_address(bistable):
    job = [*LONG, "K=4", "callbacks=[early_stopping,model_checkpoint]"]
    both = 'export MASTER_ADDR=127.0.0.1 MASTER_PORT=29500; NODE_RANK=1 "$@" & NODE_RANK=0 "$@"'
    command = [BISTABLE, *job, "trainer.num_nodes=2", "hydra.run.dir=two"]
    launched("sh", "-ec", f"{both}; wait $!", "sh", *command)
    bistable(*job, "hydra.run.dir=one")
    assert summary_of("two")["processes"] == 2
    assert_same("one", "two")


SCRIPT = """
import sys, torch, bistable as bs
from functools import partial
from pytorch_lightning import Trainer

class Functional(bs.BilevelSolver):
    def training_step(self, k):
        zeta = self.inner_steps(k, k).batch
        slope = torch.func.grad(lambda y, x: bs.total(self.problem.inner_loss(x, y, zeta)))
        f_y = self.f.gradient(self.x, self.y, self.outer_batch(k))[1]
        g_y, Hv = torch.func.jvp(lambda y: slope(y, self.x), (self.y,), (f_y,))
        for_x = torch.func.grad(lambda x: -bs.dot(slope(self.y, x), f_y).sum())(self.x)
        self.y = bs.added(self.y, bs.added(g_y, Hv, 0.1), -0.1)
        self.step_along(for_x, 1.0)

def solver(kind):
    split = bs.Split(n_train=30, n_val=21, n_test=11)
    data = bs.Replicas(bs.mnist10k(), split, repeats=2, dtype=torch.float64)
    level, model = bs.Level(lr=0.1, batch_size=5), partial(bs.MLP, hidden=[8], dropout=0.2)
    return kind(bs.Reweighting(model), data, inner=level, outer=level)

if sys.argv[1] == "trainer":
    own, evaluation = solver(bs.TSGD), bs.Evaluation()
    trainer = Trainer(
        max_steps=3, accelerator="cpu", devices=2, callbacks=[evaluation], logger=False
    )
    trainer.fit(own)
    if trainer.is_global_zero:
        evaluation.metrics.to_csv("trainer.csv", index=False)
else:
    for kind in bs.TSGD, Functional:
        bs.run(solver(kind), f"{sys.argv[1]}/{kind.name}", K=3)
"""


@pytest.mark.slow
def test_from_python_by_torchrun_and_under_a_trainer_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("script.py").write_text(SCRIPT)
    launched(sys.executable, "script.py", "one")
    launched(*TORCHRUN, "script.py", "two")
    launched(sys.executable, "script.py", "trainer")
    for name in "TSGD", "Functional":
        assert summary_of(f"two/{name}")["processes"] == 2
        assert_same(f"one/{name}", f"two/{name}")
    own = pd.read_csv("trainer.csv")
    pd.testing.assert_frame_equal(own, load_run("one/TSGD")[own.columns], rtol=0, atol=1e-9)


RESIDUAL = """
import sys, torch, bistable as bs
from torch import nn
from bistable.hypergradients.forward import Forward

class Residual(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 3, 4, stride=4), nn.BatchNorm2d(3), nn.ELU())
        self.block = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.SyncBatchNorm(3), nn.ELU())
        dropping = [nn.Dropout(dropout)] if dropout else []
        self.head = nn.Sequential(*dropping, nn.Linear(147, 5), nn.BatchNorm1d(5), nn.Linear(5, 10))

    def forward(self, inputs):
        h = self.stem(inputs)
        return self.head((h + self.block(h)).flatten(1))

for name, dropout in ("loop", 0.2), ("vmap", 0):
    for estimator, T in (bs.Unrolled(), 2), (Forward(), 1):
        split = bs.Split(n_train=30, n_val=21, n_test=11)
        data = bs.Replicas(bs.mnist10k(), split, repeats=2, dtype=torch.float64)
        problem, level = bs.Reweighting(lambda: Residual(dropout)), bs.Level(lr=0.1, batch_size=7)
        solver = bs.TSGD(problem, data, inner=level, outer=level, T=T, hypergradient=estimator)
        bs.run(solver, f"{sys.argv[1]}/{name}-{estimator.name}", K=3)
        assert type(solver.hypergradient) is type(estimator)
"""


@pytest.mark.slow
def test_a_residual_network_with_batch_norm_has_the_results_of_one_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("script.py").write_text(RESIDUAL)
    launched(sys.executable, "script.py", "one")
    launched(*TORCHRUN, "script.py", "two")
    for name in "loop-unrolled", "loop-forward", "vmap-unrolled", "vmap-forward":
        assert summary_of(f"two/{name}")["processes"] == 2
        assert_same(f"one/{name}", f"two/{name}")


FAULTY = """
import os, numpy as np, torch, bistable as bs
def centring(hidden):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10), torch.nn.Softmax(0))
class Unseeded(bs.Reweighting):
    def inner_loss(self, x, y, batch):
        return super().inner_loss(x, y, batch) * np.random.default_rng().uniform(0.5, 1)
class Failing(bs.Reweighting):
    def inner_loss(self, x, y, batch):
        if os.getenv("RANK") == "1" and x["logits"].any():
            raise OSError("no disk here")
        return super().inner_loss(x, y, batch)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("problem._target_=faulty.Unseeded", "no longer hold the same"),
        ("problem._target_=faulty.Failing", "Process 1 of this job has failed: OSError: no disk"),
        ("model._target_=faulty.centring", "other samples of a batch, so a batch cannot be split"),
        ("hypergradient=lowrank", "lowrank does not go with several processes"),
    ],
)
def test_what_cannot_be_split_is_named(bistable, module, fault, said):
    module("faulty", FAULTY)
    assert bistable(*TINY, "K=3", "T=2", TWO, fault, fails=True).err.count(said) == 1


@pytest.mark.slow
def test_the_leader_alone_ends_a_cleaning(bistable):
    files = [f"data.train={ROOT}/examples/train.csv", f"data.val={ROOT}/examples/trusted.csv"]
    job = [
        "experiment=clean",
        "data=table",
        "data.label=species",
        "data.id=tag",
        *files,
        "repeats=1",
        "K=5",
        "logger=none",
    ]
    bistable(*job, "dtype=float64", TWO, "hydra.run.dir=two")
    bistable(*job, "dtype=float64", "hydra.run.dir=one")
    pd.testing.assert_frame_equal(*(pd.read_csv(f"{n}/suspects.csv") for n in ("one", "two")))


SRUN = {"SLURM_STEP_NUM_TASKS": 4, "SLURM_STEP_NUM_NODES": 2, "SLURM_PROCID": 3, "SLURM_LOCALID": 1}
ALONE = Ranks(starts_workers=True)


@pytest.mark.parametrize(
    ("env", "trainer", "ranks"),
    [
        (SRUN, {}, Ranks(3, 4, 1, 2)),
        (SRUN, {"devices": 2, "num_nodes": 2}, Ranks(3, 4, 1, 2)),
        (SRUN, {"devices": 1}, ALONE),
        (SRUN | {"SLURM_PTY_PORT": 1}, {}, ALONE),
        ({"SLURM_NTASKS": 4, "SLURM_PROCID": 0}, {"devices": "auto"}, ALONE),
        (SRUN, {"devices": 4}, "has started 2 process"),
        ({}, {"num_nodes": 2}, "needs a process on each machine"),
        ({}, {"devices": 0}, "not a positive whole number"),
    ],
)
def test_the_launcher_and_the_keys_give_the_ranks(monkeypatch, env, trainer, ranks):
    monkeypatch.setattr(os, "environ", {name: str(value) for name, value in env.items()})
    if isinstance(ranks, Ranks):
        assert ranks_for(trainer, "cpu") == ranks
    else:
        with pytest.raises(InputError, match=ranks):
            ranks_for(trainer, "cpu")


@pytest.mark.slow
def test_a_sweep_starts_its_second_process_once(bistable, monkeypatch):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(
        "bistable.distributed.workers.Popen",
        lambda *args, **options: started.append(start(*args, **options)) or started[-1],
    )
    sweep = ["-m", *settled(*TINY, UNEVEN).split(), "solver=tsgd,ud", "T=2", "K=2,3"]
    bistable(*sweep, TWO, "hydra.sweep.dir=two")
    assert len(started) == 1 and started[0].poll() is not None
    bistable(*sweep, "hydra.sweep.dir=one")
    jobs = list(Path("two").glob("solver=*"))
    assert len(jobs) == 4
    for job in jobs:
        assert summary_of(job)["processes"] == 2
        assert_same(Path("one", job.name), job)
