import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bistable.core.errors import Caution, InputError
from bistable.plugins.files.memory import from_memory
from bistable.plugins.files.new_data import encode
from bistable.plugins.files.table.reader import read_table

X = pd.DataFrame({"size": [1.5, 3.0, None, 9.0], "colour": list("rbrb")}, index=[7, 5, 3, 1])
Y = pd.Series(["a", "b", "b", "a"], index=X.index)


def test_a_frame_equals_its_file(tmp_path):
    mask = [False, True, False, False]
    X.assign(y=Y, ok=mask).to_csv(tmp_path / "t.csv", index=False)
    saved = read_table(tmp_path / "t.csv", label="y", trusted="ok")
    samples = from_memory(X.rename_axis("name"), Y, mask)
    np.testing.assert_array_equal(samples.inputs, saved.inputs)
    assert (samples.ids, samples.targets.tolist()) == (["0", "2", "3", "1"], [0, 1, 0, 1])
    np.testing.assert_array_equal(encode(samples.encoding, X)[0][[0, 2, 3, 1]], samples.inputs)


def test_arrays_with_a_trusted_pair():
    samples = from_memory([[1], [3], [7]], [0, 1, None], (np.array([[4], [0]]), [1.0, 0.0]))
    assert samples.inputs.ravel().tolist() == [-1, 1, 2, -2]
    assert (samples.roles.tolist(), samples.targets.tolist()) == ([0, 0, 1, 1], [0, 1, 1, 0])


def test_numbers_of_the_type_category_are_categories():
    frame = pd.DataFrame({"ward": pd.Categorical([30, 7, 12, 7])})
    assert from_memory(frame, Y.to_numpy(), holdout=0).inputs.argmax(1).tolist() == [1, 2, 0, 2]
    assert from_memory(frame, Y.to_numpy(), holdout=0, keep=["ward"]).inputs.shape == (4, 1)


def test_nothing_trusted_and_nothing_held_out():
    samples = from_memory(X, Y, holdout=0)
    assert samples.roles.tolist() == [0, 0, 0, 0]
    assert not any(isinstance(note, Caution) for note in samples.notes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y[:3]), "its X has 4 rows"),
        ((X, Y.sort_index()), "in another order"),
        ((X, Y, [0, 1, 2, 3]), "True or False"),
        ((sparse.eye(4), Y), r"\.toarray\(\)"),
        (([[1], [1, 2]], [0, 1]), "rows are alike"),
        (("t.csv", Y), "must be an array"),
    ],
)
def test_unusable_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        from_memory(*arguments)
