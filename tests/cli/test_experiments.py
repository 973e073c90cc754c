"""Every experiment and every option of every group runs, shortened."""

from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

from bistable import Solver, leaves, load_run, trainable
from bistable.cli.job.build import Builder
from tests.support import QUIET, ROOT, summary_of

SHORT = "repeats=2 data.n_train=40 data.n_test=20 logger=none"
ONE = "hydra/launcher=basic"
EXPERIMENTS = {
    "figure1": f"{ONE} T=1,2 K=2 data.n_val=20",
    "figure1_ud": f"{ONE} T=1,2 K=2 data.n_val=20",
    "figure2": f"{ONE} K=2 data.n_val=10,20",
    "learning_rates": f"{ONE} K=2 data=mnist10k data.n_val=20 inner.lr=0.01,0.1",
    "ud_overfitting": f"{ONE} K=2 eval_every=1 inner.batch_size=8",
    "imbalance": f"{ONE} K=2 data=small_digits data.imbalance=3 tuning.repeats=1 inner.lr=0.003",
    "stability": f"{ONE} K=4 T=2 data.n_val=8,16 model.hidden=[4]",
    "regimes": f"{ONE} K=4 T=2 eval_every=2 data.n_val=8,16 problem=convex",
    "theorem1": f"{ONE} K=20 T=2 problem=holder,reweighting data.n_val=10 repeats=20",
    "hypergradients": "K=2 T=2 data.n_val=20 hypergradient=lowrank,cg",
    "tikhonov": f"{ONE} solver.tikhonov=0.1,1 data.n_val=5 repeats=8",
    "sgd_stability": f"{ONE} K=5,10 data=logistic repeats=12",
    "sgd_convergence": f"{ONE} K=5,10 data=logistic data.n_val=5 repeats=8",
    "regularizers": f"{ONE} K=2 data.n_val=20",
    "solvers": f"{ONE} K=3 T=2 data.n_val=20 inner.lr=0.1 outer.lr=9 stability.neighbours=1",
    "step_sizes": f"{ONE} K=2 data.n_val=20 solver=soba,random_search inner.lr=0.1 outer.lr=1,9",
    "benchmark_bilevel": f"{ONE} K=2 data=mnist10k data.n_val=20 solver=saba,f2sa inner.lr=0.01",
    "hyper_cleaning": f"{ONE} K=2 data=mnist10k data.n_val=20 solver=pbgd,bome inner.batch_size=4",
    "weight_decay": f"{ONE} K=2 T=2 data.n_val=10 solver=random_search problem.per=layer,model",
    "stopping": f"{ONE} K=4 T=2 eval_every=2 data.n_val=10",
    "few_shot": f"{ONE} K=2 T=1,2 data=mnist10k data.n_val=20 model.channels=[4]",
    "clean": "K=2 data.n_val=20 data=logistic model.hidden=[4] repeats=1",
}
# With enough repeats and steps for a verdict, every job of these must find its statement to hold.
STATEMENTS = {
    "theorem1": ["theorem1_III"],
    "tikhonov": ["tikhonov"],
    "sgd_stability": ["sgd_stability"],
    "sgd_convergence": ["convex_rate", "strongly_convex_rate"],
}


def test_no_experiment_is_left_out():
    tested = {*EXPERIMENTS, "cifar10_long_tail"}  # tests/data/test_cifar.py makes its files
    tested.add("authors_split")  # as does tests/plugins/papers/test_authors_split.py
    assert tested == {path.stem for path in (ROOT / "conf/experiment").iterdir()}


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.slow
def test_experiment_ends_in_its_figure(bistable, recwarn, name):
    overrides = {each.split("=")[0]: each for each in f"{SHORT} {EXPERIMENTS[name]}".split()}
    outcome = bistable("-m", f"experiment={name}", *overrides.values(), "hydra.sweep.dir=out")
    figure = name.removesuffix("_ud")
    assert f"out/{figure}.png" in outcome.out
    assert Path(f"out/{figure}.pdf").read_bytes().startswith(b"%PDF")
    assert set(pd.read_csv("out/results.csv")["status"]) == {"finished"}
    assert [str(w.message) for w in recwarn if w.category in (UserWarning, RuntimeWarning)] == []
    jobs = [path.parent for path in Path("out").glob("*/summary.json")]
    assert len(jobs) == len(pd.read_csv("out/results.csv")) > 0
    for job in jobs if name in STATEMENTS else ():
        bounds = pd.read_csv(job / "bounds.csv").set_index("name")
        [row] = bounds.filter(STATEMENTS[name], axis=0).itertuples()
        # It would fail against zero, so there is something for the bound to hold.
        assert 0 < row.measured - row.interval < row.measured + row.interval < row.bound
        assert row.holds is True and "FAIL" not in outcome.out
    metrics = load_run("out")
    ends = metrics.groupby(["job", "k"])["train_loss"].mean().groupby("job").agg(["first", "last"])
    assert (ends["last"] != ends["first"]).all()
    assert (ends["last"] < ends["first"]).any()  # not all: these runs are a few steps long


def slope(losses, point, **options):
    """The gradient of each replica's mean loss, by plain autograd."""
    mean = losses.reshape(len(losses), -1).mean(dim=1).sum()
    values = torch.autograd.grad(mean, list(point.values()), materialize_grads=True, **options)
    return dict(zip(point, values, strict=True))


def after_steps(problem, x, y, steps):
    for batch, lr in steps:
        w = trainable(y)
        g = slope(problem.inner_loss(x, y, batch), w, create_graph=True)  # updates y's buffers
        y = y | {name: w[name] - lr * (g[name] + steps.weight_decay * w[name]) for name in w}
    return y


def unrolled(problem, x, y, steps, val):
    return slope(problem.outer_loss(x, after_steps(problem, x, y, steps), val), x)


def direct_before_the_step(problem, x, y, steps, val):
    return slope(problem.outer_loss(x, y, val), x)


def neumann(problem, x, y, steps, val, iterations=20, damping=1):
    y = leaves(after_steps(problem, x, y, steps))
    g = slope(problem.inner_loss(x, y, steps.batch), y, create_graph=True)

    def product(v, point):
        along = sum((g[name] * v[name]).flatten(1).sum(dim=1) for name in y)
        return slope(along, point, retain_graph=True)

    lr, shift = steps.lrs[-1], damping + steps.weight_decay
    v = b = {name: lr * each for name, each in slope(problem.outer_loss(x, y, val), y).items()}
    for _ in range(iterations):
        Hv = product(v, y)
        v = {name: b[name] + v[name] - lr * (Hv[name] + shift * v[name]) for name in y}
    direct, Jv = slope(problem.outer_loss(x, y, val), x), product(v, x)
    return {name: direct[name] - Jv[name] for name in x}


# Combinations of choices, each with the hypergradient that it must give.
CHOICES = {
    "model=cnn hypergradient=truncated sampling=epochs stability.neighbours=1": unrolled,
    "problem=features hypergradient=direct solver=ssgd solver.simultaneous=true T=1": (
        direct_before_the_step
    ),
    "problem=non_convex hypergradient=neumann solver=ud": neumann,
    "problem=strongly_convex hypergradient=unrolled hypergradient.segment=1": unrolled,
    "model._target_=torchvision.models.squeezenet1_1 +model.num_classes=10 data.channels=3": (
        unrolled
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("choices", CHOICES)
def test_choices_combine(bistable, monkeypatch, choices):
    builders, first_gradients = [], []
    build, step_along = Builder.solver, Solver.step_along

    def record(solver, gradient, lr):
        if solver.k == 0:
            first_gradients.append({name: value.clone() for name, value in gradient.items()})
        step_along(solver, gradient, lr)

    monkeypatch.setattr(Builder, "solver", lambda b, data: builders.append(b) or build(b, data))
    monkeypatch.setattr(Solver, "step_along", record)
    bistable(
        *QUIET, *SHORT.split(), "data.n_val=20", "K=2", "T=2", *choices.split(), "hydra.run.dir=out"
    )
    summary = summary_of("out")
    assert (summary["status"], summary["k"]) == ("finished", 2)
    start, end = load_run("out").groupby("k")["val_loss"].mean()
    assert 0 < end < 5 and end != start

    # The last builder and gradient are the job's own. Those before them are the dry run's.
    fresh = build(builders[-1], builders[-1].data())
    y, steps = fresh.inner_loop(0)
    x, y = leaves(fresh.x), leaves(y)
    expected = CHOICES[choices](fresh.problem, x, y, steps, fresh.outer_batch(0))
    for name, value in expected.items():
        assert (first_gradients[-1][name] - value).norm() < 1e-3 * value.norm()


def test_every_key_that_a_file_introduces_has_a_comment():
    for path in (ROOT / "conf").rglob("*.yaml"):
        text = path.read_text()
        if path.parent.name in ("experiment", "regularizer") or "@package" in text:
            continue
        for line in text.split("\nhydra:")[0].split("\nsource:")[0].splitlines():
            entry = yaml.safe_load(line)
            if (
                isinstance(entry, dict)
                and not line.rstrip().endswith(":")
                and "_target_" not in entry
            ):
                assert "  # " in line, f"{path.name}: {line}"
