import numpy as np
import pandas as pd
import pytest

from bistable import SGD, Classification, InputError, Level, Reweighting, Samples, predict, run
from tests.support import QUIET, assert_matches_finite_differences, final, mlp, replicas, solver_for

RNG = np.random.default_rng(0)
INPUTS = RNG.normal(size=(600, 3))
LINE = Samples(INPUTS, INPUTS @ [1.0, -2, 0.5] + 0.1 * RNG.normal(size=600))


@pytest.mark.parametrize("targets", [LINE.targets, np.c_[LINE.targets, INPUTS[:, 0] ** 2]])
def test_sgd_ends_at_the_least_squares_solution(targets):
    data = replicas(Samples(INPUTS, targets), noise=0, single_level=True)
    solver = SGD(Classification(mlp()), data, inner=Level(lr=0.3, batch_size=None))
    rows, ours = data.sets["train"].rows[0], final(solver, 150).iloc[0]
    U = np.c_[INPUTS[rows], np.ones(30)]
    residuals = U @ np.linalg.lstsq(U, targets[rows], rcond=None)[0] - targets[rows]
    assert ours["train_loss"] == pytest.approx(np.mean(residuals**2), rel=1e-6)
    assert ours["train_mae"] == pytest.approx(np.abs(residuals).mean(), rel=1e-5)
    assert solver.constants() is None


def test_the_default_hypergradient_of_reweighting_matches_finite_differences():
    solver = solver_for(replicas(LINE, repeats=2), Reweighting(mlp(5)), T=3)
    assert_matches_finite_differences(solver.hypergradient, solver)


def test_outliers_are_planted_in_the_training_set_alone():
    data = replicas(LINE, n_train=400, noise=0.25)
    moves = {name: s.targets - LINE.targets[s.rows] for name, s in data.sets.items()}
    assert not moves["val"].any() and not moves["test"].any()
    assert (data.wrong_labels() == (moves["train"] != 0)).all()
    planted = moves["train"][data.wrong_labels()] / LINE.targets.std()
    assert len(planted) == 100 and 35 < (planted > 0).sum() < 65
    assert 3 <= abs(planted).min() < 3.2 and 5.8 < abs(planted).max() <= 6


def test_whole_numbers_without_classes_are_not_taken_for_a_regression():
    with pytest.raises(InputError, match=r"Samples\(inputs, targets, classes\)"):
        solver_for(replicas(Samples(INPUTS, np.arange(600) % 3), noise=0))


def test_a_regression_on_arrays_predicts_each_target(tmp_path):
    targets = INPUTS @ np.array([[1.0, 0], [-2, 0], [0.5, 3]])
    data = replicas(Samples(INPUTS, targets), noise=0, single_level=True)
    solver = SGD(Classification(mlp()), data, inner=Level(lr=0.3, batch_size=None))
    run(solver, tmp_path, K=150)
    found = predict(tmp_path, INPUTS)
    np.testing.assert_allclose(found[["prediction_0", "prediction_1"]], targets, atol=1e-5)
    with pytest.raises(InputError, match=r"shape \(600, 2\).*each of shape \(3,\)"):
        predict(tmp_path, INPUTS[:, :2])
    with pytest.raises(InputError, match=r"id '2'.*finite"):
        predict(tmp_path, np.array([[0, 0, 0], [0, np.nan, 0]]))


@pytest.mark.slow
def test_a_table_with_outliers_is_reweighted_and_predicted_in_its_own_units(bistable):
    table = pd.DataFrame(INPUTS, columns=list("abc")).assign(price=1000 + 50 * LINE.targets)
    table.to_csv("t.csv", index=False)
    data = "data=table data.train=t.csv data.label=price data.task=regression data.noise=0.3"
    steps = "model=linear K=150 T=2 inner.lr=0.1 inner.batch_size=null optimizer=adam outer.lr=0.2"
    rest = "outer.batch_size=null repeats=1 swap=false hydra.run.dir=out"
    bistable(*QUIET, *f"{data} {steps} {rest}".split())
    errors = predict("out", table.drop(columns="price"))["prediction"] - table["price"]
    assert errors.abs().mean() < 0.1 * table["price"].std()
    assert pd.read_csv("out/metrics.csv")["auroc"].iloc[-1] > 0.85


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "solver"),
    [("features", "soba"), ("weight_net", "soba"), ("weight_net", "saba"), ("weight_net", "ud")],
)
def test_a_pair_with_large_steps_for_classes_learns_a_regression(bistable, problem, solver):
    inputs = np.random.default_rng(1).normal(size=(400, 12))
    table = pd.DataFrame(inputs).add_prefix("x").assign(y=inputs.sum(axis=1))
    table[:300].to_csv("t.csv", index=False)
    table[300:].to_csv("v.csv", index=False)
    files = "data=table data.train=t.csv data.val=v.csv data.label=y data.task=regression"
    job = f"problem={problem} solver={solver} K=10 repeats=1 folds=0 hydra.run.dir=out"
    bistable(*QUIET, *files.split(), *job.split())
    start, *_, end = pd.read_csv("out/metrics.csv")["val_loss"]
    assert end < start / 2
