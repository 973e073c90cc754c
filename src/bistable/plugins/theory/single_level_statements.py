"""The statements about SGD and the exact minimiser, applied to a run's measurements."""

from dataclasses import replace

from bistable.measurements.constants import Constants
from bistable.plugins.theory import sgd
from bistable.plugins.theory.assumptions import known
from bistable.plugins.theory.statements import AboutStability, Evidence, Statement


@AboutStability
def tikhonov(run: Evidence) -> Statement:
    """State that the exact minimiser's replace-one gap is at most 2ρ²/(λm)."""
    m = run.solver.data.size("train")
    bound = sgd.tikhonov(_proven_constants(run), run.solver.tikhonov, m)
    return Statement("replace_one_gap", bound)


@AboutStability
def uniform_stability(run: Evidence) -> Statement:
    """State that the gap is at most the measured uniform stability."""
    _assume_uniform_stability_measured(run)
    return Statement(run.gap, run.final["uniform_stability"], exact=False)


@AboutStability
def sgd_stability(run: Evidence) -> Statement:
    """State that SGD's uniform stability is at most (2ρ²/m) times the sum of its step sizes."""
    solver = run.solver
    _assume_plain_sgd(run)
    steps = [solver.level.step_size(t + 1) for t in range(solver.k)]
    m = solver.data.size("train")
    bound = sgd.sgd_stability(_proven_constants(run), steps, m, solver.tikhonov)
    _assume_uniform_stability_measured(run)
    return Statement("uniform_stability", bound)


def convex_rate(run: Evidence) -> Statement:
    """State that the averaged iterate's excess loss is at most Bρ/√K."""
    loss, distance = _constants_for_rate(run), known(run.solver.distance, "a solver.radius")
    return Statement("excess_loss", sgd.convex_rate(loss, distance, run.solver.k))


def strongly_convex_rate(run: Evidence) -> Statement:
    """State that the averaged iterate's excess loss is at most ρ²(1 + log K)/(4λK)."""
    loss, modulus = _constants_for_rate(run), 2 * run.solver.tikhonov
    bound = sgd.strongly_convex_rate(loss, modulus, run.solver.k)
    return Statement("excess_loss", bound)


def _proven_constants(run: Evidence) -> Constants:
    """Return the loss's proven constants. Estimates are of no use, as they show no convexity."""
    return run.solver.constants() or Constants(exact=False)


def _assume_uniform_stability_measured(run: Evidence) -> None:
    run.assume("uniform_stability" in run.final, "stability.orders above 1")


def _assume_plain_sgd(run: Evidence) -> None:
    run.assume(run.solver.plain, "plain SGD, without momentum, Adam or clipping")


def _constants_for_rate(run: Evidence) -> Constants:
    """Check what both rates assume, and return the constants with the regularizer's ρ."""
    solver = run.solver
    _assume_plain_sgd(run)
    run.assume(solver.rate != "convex" or solver.k == solver.K, "all K steps")
    run.assume(solver.mean is not None, "the averaged iterate, solver.average=true")
    run.assume(solver.data.sampling == "uniform", "sampling=uniform")
    return replace(_proven_constants(run), lipschitz=known(solver.lipschitz, "a solver.radius"))
