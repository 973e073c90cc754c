"""Rows that plainly belong together stop a run, and independent rows do not."""

import numpy as np
import pandas as pd
import pytest

from bistable import InputError
from bistable.plugins.files.memory import from_memory
from tests.support import mentions

# The other doubts that random tables can raise.
OTHERS = ["extremes", "restated", "strays", "units"]


def stop(X, y, training, **keys):
    """The message of the doubt `grouped` if it stops, with the first rows as the training set."""
    allow = [*OTHERS, "categories"] if isinstance(X, pd.DataFrame) else OTHERS
    trusted = (X[training:], y[training:]) if training < len(X) else None
    try:
        from_memory(X[:training], y[:training], trusted, allow=allow, **keys)
    except InputError as error:
        assert "data.allow=grouped" in str(error) and "data.document" in str(error)
        return str(error)
    return ""


def random_column(rng, n):
    return [
        rng.integers(rng.integers(2, 6), size=n),
        rng.integers(rng.integers(5, 80), size=n),
        np.char.add("c", rng.integers(rng.integers(2, 60), size=n).astype(str)),
        np.char.add("z", rng.zipf(1.5, size=n).clip(max=300).astype(str)),
        rng.normal(size=n).round(rng.integers(3)),
        rng.lognormal(size=n) * (rng.random(n) < 0.4),
        rng.normal(size=n),
    ][rng.integers(7)]


def independent_rows(seed):
    """A table of mixed columns or, one time in four, of a few values throughout."""
    rng = np.random.default_rng(seed)
    training, width = rng.choice([40, 200, 1000]), rng.choice([1, 2, 3, 5, 10])
    n = training + rng.choice([20, 60, 300, 800])
    columns = [random_column(rng, n) for _ in range(width)]
    if seed % 4 == 0:
        columns = rng.integers(rng.integers(2, 5), size=(width, n))
    X = pd.DataFrame({f"x{j}": column for j, column in enumerate(columns)})
    return (
        X.assign(flag=rng.integers(2, size=n)),
        rng.integers(rng.integers(2, 5), size=n),
        training,
    )


@pytest.mark.parametrize("tables", [12, pytest.param(500, marks=pytest.mark.slow)])
def test_independent_rows_go_on(tables):
    assert [seed for seed in range(tables) if stop(*independent_rows(seed))] == []


@pytest.mark.parametrize("shift", [0, 0.3, 3])
@pytest.mark.parametrize("seeds", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_clustered_classes_go_on_even_if_the_trusted_rows_have_shifted(shift, seeds):
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        width, classes = rng.choice([1, 2, 5, 20]), rng.integers(2, 8)
        centres = rng.normal(size=(classes * rng.choice([1, 3, 10]), width))
        cluster = rng.integers(len(centres), size=700)
        X = centres[cluster] + rng.choice([0.05, 0.2, 1]) * rng.normal(size=(700, width))
        X[500:] += shift * rng.normal(size=width)
        assert not stop(X, cluster % classes, 500)


def patients(counts, visits, noise, width=20):
    """The inputs, labels and patients of a training and a trusted set, end to end."""
    rng = np.random.default_rng(0)
    patient = np.arange(sum(counts)).repeat(np.repeat(visits, counts))
    X = rng.normal(size=(sum(counts), width))[patient]
    X += noise * rng.normal(size=X.shape)
    return X, rng.integers(2, size=sum(counts))[patient], patient


@pytest.mark.parametrize(("count", "visits"), [(20, 20), (100, 2), (10, 5)])
def test_trusted_rows_in_tight_clumps_stop(count, visits):
    X, y, patient = patients([300, count], [1, visits], 0.2)
    assert "far closer" in stop(X, y, 300)
    trusted = X[300:], y[300:]
    assert (
        len(set(from_memory(X[:300], y[:300], trusted, patient).fields["document"])) == 300 + count
    )
    assert "document" not in from_memory(X[:300], y[:300], trusted, allow="grouped").fields


@pytest.mark.parametrize("training", [200, 400])
@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize(
    ("name", "noise"), [("patient", 100), ("Subject No", 100), ("scanId", 100), ("who", 0.5)]
)
def test_a_column_of_ids_that_repeats_stops(name, noise, drop, training):
    """With so much noise, the name alone gives the column away."""
    X, y, patient = patients([50, 50], [4, 4], noise)
    table = pd.DataFrame(X).assign(**{name: np.char.add("p", patient.astype(str))})
    assert mentions(stop(table, y, training, drop=[name] * drop), repr(name), " id")


def test_columns_that_repeat_and_are_no_ids_go_on():
    rng = np.random.default_rng(0)
    y = rng.integers(12, size=600)
    table = pd.DataFrame(rng.normal(size=(600, 5)) + 5 * rng.normal(size=(12, 5))[y]).assign(
        shop_id=rng.integers(8, size=600),
        patient_age=rng.integers(20, 90, size=600),
        city=np.char.add("c", rng.integers(40, size=600).astype(str)),
        user_id=rng.integers(10**4, size=600),  # repeats now and then, by chance
        day=np.char.add("d", (np.arange(600) // 20).astype(str)),  # new in the trusted set
        person=np.char.add("name", y.astype(str)),  # the label in other words
    )
    assert not stop(table, y, 400, drop=["day", "person"])
