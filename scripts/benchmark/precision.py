"""How far `trainer.precision=bf16-mixed` moves the hypergradient and the gap."""

import tempfile
from argparse import Namespace
from pathlib import Path

from language import build
from racing import table

from bistable import TSGD, Evaluation, Hypergradient, added, dot
from bistable.core.params import cloned
from bistable.distributed.sharding import Sharding, sharded
from bistable.hypergradients.finite_difference import FiniteDifference
from bistable.statistics.intervals import estimate
from bistable.training.fit import fit

TEXT = Path(__file__).parents[2] / "examples/text"
CORPUS = f"problem=source_weights data=corpus data.train='{TEXT}/sources' data.n_val=32 folds=0"
CORPUS += f" data.val='{TEXT}/target.txt' swap=true control=false repeats=5 data.n_train=2000"
DIGITS = "hypergradient=unrolled data.n_train=500 data.n_val=100 T=8 inner.lr=0.1 outer.lr=100"
#: Each with its outer steps.
PROBLEMS = {
    "reweighting, MLP": (DIGITS, 200),
    "source weights, `tiny_lm`": (f"{CORPUS} hypergradient=unrolled", 20),
}


def error(solver: TSGD, estimator: Hypergradient) -> str:
    """Of the next step's hypergradient, relative to that in float32: the median over replicas."""
    found = []
    for half in False, True:
        y, steps = solver.inner_loop(solver.k)
        with sharded(Sharding(half=half)):
            batch = solver.outer_batch(solver.k)
            found.append(estimator(solver.problem, solver.x, cloned(y), steps, batch)[1])
    apart = added(*found, -1)
    return f"{(dot(apart, apart) / dot(found[0], found[0])).sqrt().median():.1%}"


def compare(overrides: list[str], K: int) -> dict[str, str]:
    ends, solvers = [], []
    for precision in "32-true", "bf16-mixed":
        builder, evaluation = build(*overrides), Evaluation(K)
        solvers.append(builder.solver(builder.data()))
        fit(solvers[-1], K, [evaluation], precision=precision)
        ends.append(evaluation.history.last.reset_index(drop=True))
    change, trained = ends[1] - ends[0], solvers[0]
    return {
        "error of `unrolled`": error(trained, trained.hypergradient),
        "error of `finite_difference`": error(trained, FiniteDifference()),
        "`swap_gap` in float32": str(estimate(ends[0]["swap_gap"])),
        "its paired change": str(estimate(change["swap_gap"])),
        "paired change in `val_loss`": str(estimate(change["val_loss"])),
    }


def report(options: Namespace) -> None:
    with tempfile.TemporaryDirectory() as cache:
        columns = {
            name: compare([*overrides.split(), f"data.root='{cache}'"], K)
            for name, (overrides, K) in PROBLEMS.items()
        }
    table("With `bf16-mixed`", columns)
