"""A few extreme values leave the other rows as they were, and long tails are no such values."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.preprocessing import scale

from bistable.core.errors import Caution
from bistable.plugins.files.memory import from_memory
from bistable.plugins.files.new_data import encode

RNG = np.random.default_rng(0)
X = np.c_[RNG.normal(50, 5, (200, 2)), RNG.random(200) < 0.1, RNG.exponential(size=200)]
Y = np.arange(200) % 2
either = pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])


def read(X, y=Y, **keys):
    return from_memory(X, y, holdout=0, **keys)


def spoiled(rows, value):
    values = X.copy()
    values[rows] = value
    return values


@either
@pytest.mark.parametrize(("rows", "code"), [([7], 99999), ([7], -999.9), (range(0, 200, 4), -9999)])
def test_a_code_is_a_missing_value(form, rows, code):
    samples, others = read(form(spoiled(rows, code))), np.delete(np.arange(200), rows)
    np.testing.assert_allclose(samples.inputs[others], scale(X[others]), atol=1e-6)
    assert not samples.inputs[rows].any()
    [warning] = [note for note in samples.notes if isinstance(note, Caution)]
    assert f"row {rows[0] + 1}" in warning
    assert str(code) in warning


@either
def test_other_extreme_values_stay_the_largest_and_spare_the_rest(form):
    inputs = read(form(spoiled([3, 4, 5], [[65535], [1e7], [3e30]]))).inputs
    assert (inputs[3:6] > inputs[6:].max(0)).all()
    assert inputs[6:].std(0).min() > 0.5


@either
def test_new_and_trusted_rows_are_encoded_alike(form):
    new = np.r_[[[99999] * 4, [123456] * 4], X[:28] * 1.001]
    samples = read(form(X), trusted=(form(new), Y[:30]))
    with pytest.warns(UserWarning, match="extreme values"):
        inputs, _ = encode(json.loads(json.dumps(samples.encoding)), form(new))
    np.testing.assert_array_equal(inputs, samples.inputs[200:])
    assert not inputs[0].any()
    assert 2 < inputs[1].min() < inputs[1].max() < 12


def test_arrays_of_more_axes_are_tamed_as_a_whole():
    inputs = read(spoiled([7], 99999).reshape(200, 2, 2)).inputs
    assert np.delete(inputs, 7, 0).std() == pytest.approx(1)


@either
def test_they_can_be_kept(form):
    values = spoiled([7], 99999)
    samples = read(form(values), allow="extremes")
    np.testing.assert_allclose(samples.inputs, scale(values), atol=1e-5)
    np.testing.assert_array_equal(encode(samples.encoding, form(values))[0], samples.inputs)


@pytest.mark.parametrize(
    "values",
    [
        *(load().data for load in (load_wine, load_breast_cancer, load_digits)),
        RNG.lognormal(0, 1.2, (500, 20)),
        RNG.dirichlet([0.02] * 30, 300),
        np.where(RNG.random((300, 1)) < 0.9, 999, RNG.integers(20, size=(300, 1))),
    ],
)
def test_ordinary_data_has_none(values):
    inputs = read(values, np.arange(len(values)) % 2).inputs
    np.testing.assert_allclose(inputs, scale(values), atol=1e-5)
