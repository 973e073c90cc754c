"""The statements about SGD and the exact minimiser, made from a run's measurements."""

from dataclasses import replace

from bistable.measurements.constants import Constants
from bistable.plugins.theory import sgd
from bistable.plugins.theory.assumptions import known
from bistable.plugins.theory.statements import AboutStability, Evidence, Statement


@AboutStability
def tikhonov(run: Evidence) -> Statement:
    m = run.solver.data.size("train")
    return Statement("replace_one_gap", sgd.tikhonov(_loss(run), run.solver.tikhonov, m))


@AboutStability
def uniform_stability(run: Evidence) -> Statement:
    _assume_measured(run)
    return Statement(run.gap, run.final["uniform_stability"], exact=False)


@AboutStability
def sgd_stability(run: Evidence) -> Statement:
    solver = run.solver
    _assume_plain(run)
    steps = [solver.level.step_size(t + 1) for t in range(solver.k)]
    bound = sgd.sgd_stability(_loss(run), steps, solver.data.size("train"), solver.tikhonov)
    _assume_measured(run)
    return Statement("uniform_stability", bound)


def convex_rate(run: Evidence) -> Statement:
    loss, distance = _converging(run), known(run.solver.distance, "a solver.radius")
    return Statement("excess_loss", sgd.convex_rate(loss, distance, run.solver.k))


def strongly_convex_rate(run: Evidence) -> Statement:
    bound = sgd.strongly_convex_rate(_converging(run), 2 * run.solver.tikhonov, run.solver.k)
    return Statement("excess_loss", bound)


def _loss(run: Evidence) -> Constants:
    """All these statements are about convex losses, so estimates would be of no use."""
    return run.solver.constants() or Constants(exact=False)


def _assume_measured(run: Evidence) -> None:
    run.assume("uniform_stability" in run.final, "stability.orders above 1")


def _assume_plain(run: Evidence) -> None:
    run.assume(run.solver.plain, "plain SGD, without momentum or Adam")


def _converging(run: Evidence) -> Constants:
    solver = run.solver
    _assume_plain(run)
    run.assume(solver.rate != "convex" or solver.k == solver.K, "all K steps")
    run.assume(solver.mean is not None, "the averaged iterate, solver.average=true")
    run.assume(solver.data.sampling == "uniform", "sampling=uniform")
    return replace(_loss(run), lipschitz=known(solver.lipschitz, "a solver.radius"))
