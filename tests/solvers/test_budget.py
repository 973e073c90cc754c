"""A budget buys as many steps as use that many samples, whoever has written the solver."""

import re
from pathlib import Path

import pandas as pd
import pytest

from bistable import BilevelSolver
from bistable.core.counts import spent
from bistable.distributed.sharding import Sharding, sharded
from bistable.training.fit import fit
from tests.support import QUIET, ROOT, replicas, solver_for, summary_of

SMALL = "model=linear data.n_train=40 data.n_val=30 data.n_test=20 repeats=1 swap=false"
BUDGET = "K=null budget=400 inner.batch_size=5 outer.batch_size=5 hydra.run.dir=out"
MINE = """
import bistable
from bistable import added


class OneStep(bistable.BilevelSolver):
    def batch(self, k):
        return self.inner_steps(k, taken=k * self.T).batch

    def training_step(self, k):
        f_x, f_y = self.f.gradient(self.x, self.y, self.outer_batch(k))
        g_y, _, Jv = self.g.products(self.x, self.y, f_y, self.batch(k))
        self.y = added(self.y, g_y, -0.1)
        self.step_along(added(f_x, Jv, -1), 1.0)


class FirstOfT(OneStep):
    def batch(self, k):
        (first, _), *_ = self.inner_steps(k, taken=k * self.T)
        return first


class LargerLater(OneStep):
    def batch(self, k):
        return self.data.draw("train", 5 if k < 10 else 25, range(k, k + 1))
"""


def samples_used():
    return pd.read_csv("out/timing.csv")["samples"].iloc[-1]


@pytest.mark.parametrize(
    ("solver", "K", "samples"),
    [
        ("solver._target_=mine.FirstOfT", 40, 400),  # at T = 32
        ("solver._target_=mine.LargerLater T=1", 10 + 10, 10 * 10 + 10 * 30),
        ("solver=srba solver.period=8", 2 * 8 + 6, 3 * 70 + 19 * 10),
    ],
)
def test_a_solver_pays_for_what_it_uses(bistable, module, solver, K, samples):
    module("mine", MINE)
    bistable(*QUIET, *f"{SMALL} {BUDGET} {solver}".split())
    assert (summary_of("out")["K"], samples_used()) == (K, samples)


def test_the_guides_file_gives_a_solver_with_one_loop_one_batch(bistable, module):
    module("mine", MINE)
    [text] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/solvers.md").read_text(), re.S)
    Path("configs/solver").mkdir(parents=True)
    Path("configs/solver/onestep.yaml").write_text(text)
    bistable("--config-dir", "configs", "solver=onestep", *QUIET, *f"{SMALL} {BUDGET}".split())
    assert (summary_of("out")["K"], samples_used()) == (40, 400)


def test_a_sample_of_a_batch_counts_once_when_it_is_first_read():
    batch, before = replicas(repeats=2).draw("train", 4, range(3)), spent().samples
    first, second, _ = batch.split(4)
    assert len(first) == 4 and spent().samples == before
    counts = []
    for part, name in (first, "targets"), (first, "inputs"), (batch[2:6], "inputs"):
        getattr(part, name)
        counts.append(spent().samples - before)
    assert second.positions.shape == (2, 4) and spent().samples - before == 8
    assert counts == [4, 4, 6]


def test_each_process_counts_the_whole_batch():
    solver = solver_for(T=3)
    sharding, before = Sharding(0, 2, False, dry_run=True), spent().samples
    solver.accept(sharding)
    with sharded(sharding):
        solver.f.gradient(solver.x, solver.y, solver.outer_batch(0))
    assert spent().samples - before == 5


def test_a_solver_that_counts_one_inner_step_is_told_of_a_larger_T():
    class OneLoop(BilevelSolver):
        def training_step(self, k):
            for_x, _ = self.g.gradient(self.x, self.y, self.inner_steps(k, taken=k).batch)
            self.step_along(for_x, 1.0)

    with pytest.warns(UserWarning, match="Set T=1"):
        fit(solver_for(kind=OneLoop, T=4), 2)
