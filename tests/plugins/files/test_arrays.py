import json

import numpy as np
import pytest
import torch
from scipy import sparse

from bistable.core.errors import Caution, InputError
from bistable.plugins.files import limits
from bistable.plugins.files.arrays import read_arrays
from bistable.plugins.files.new_data import encode

X = np.array([[10, 5], [1, 5], [3, 5], [20, 6]])
STANDARD = [[-1, 0], [1, 0], [8, 0], [18, 1]]
Y = np.array([0, 0, 1, 1])
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 3, 5, 6), dtype=np.uint8)


@pytest.fixture
def read(tmp_path):
    def read(arrays, **options):
        np.savez_compressed(tmp_path / "t.npz", ok=[True, False, False, True], **arrays)
        return read_arrays(tmp_path / "t.npz", trusted="ok", **options)

    return read


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int64, np.uint8])
def test_features_are_standardised_by_the_training_rows(read, dtype):
    samples = read({"embeddings": X.astype(dtype), "labels": Y})
    assert samples.inputs.dtype == np.float32
    assert samples.inputs.tolist() == STANDARD
    assert samples.ids == ["train:2", "train:3", "train:1", "train:4"]


@pytest.mark.parametrize("y", [Y * 1.0, Y[:, None], np.eye(2)[Y], Y.astype("S1")])
def test_forms_of_labels(read, y):
    samples = read({"X": X, "y": y})
    assert (samples.classes, samples.targets.tolist()) == (["0", "1"], [0, 1, 0, 1])


@pytest.mark.parametrize(
    ("saved", "expected"),
    [(PIXELS, PIXELS), (PIXELS.transpose(0, 2, 3, 1), PIXELS), (PIXELS[:, 0], PIXELS[:, :1])],
)
def test_images_keep_their_pixels(read, saved, expected):
    samples = read({"x": saved, "y": Y})
    np.testing.assert_array_equal(samples.inputs, expected[[1, 2, 0, 3]], strict=True)
    np.testing.assert_array_equal(encode(samples.encoding, saved)[0], expected, strict=True)


def test_infinite_values_are_filled(read):
    samples = read({"x": np.where(X == 20, np.inf, X), "y": Y})
    assert samples.inputs[3].tolist() == [0, 1]
    assert any(isinstance(note, Caution) and "row 4" in note for note in samples.notes)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.where(X > 9, np.inf, X), "y": Y}, "infinite values in row 1, 4.*allow=strays"),
        ({"x": X, "y": Y.astype(object)}, "array 'y' holds pickled"),
        ({"a": X, "y": Y}, r"It holds 'ok', 'a', 'y'\. Name one with data\.inputs"),
        ({"x": X, "y": Y[:3]}, "the inputs have 4 rows"),
        ({"x": X.astype(str), "y": Y}, "not real numbers"),
        ({"x": X[:0], "y": Y}, "no rows"),
        ({"x": np.zeros((4, 10_000)), "y": Y}, "the limit is"),
    ],
)
def test_unusable_arrays(read, arrays, message, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    with pytest.raises(InputError, match=message):
        read(arrays)


def test_another_kind_of_file(tmp_path):
    np.savetxt(tmp_path / "t.csv", X)
    with pytest.raises(InputError, match=r"numpy\.savez"):
        read_arrays(tmp_path / "t.csv")


def test_new_rows(read, tmp_path):
    samples = read(
        {"a": X, "b": Y, "name": ["007", "b", "c", "d"]}, inputs="a", label="b", id="name"
    )
    encoding = json.loads(json.dumps(samples.encoding))
    inputs, ids = encode(encoding, tmp_path / "t.npz")
    assert (inputs[[1, 2, 0, 3]].tolist(), ids) == (STANDARD, ["007", "b", "c", "d"])
    with pytest.raises(InputError, match=r"of shape \(2,\)"):
        encode(encoding, np.zeros((1, 3)))


def test_a_sparse_matrix_is_named_as_such(read, tmp_path):
    sparse.save_npz(tmp_path / "s.npz", sparse.csr_matrix(X))
    with pytest.raises(InputError, match=r"SciPy sparse matrix.*toarray"):
        read_arrays(tmp_path / "s.npz", inputs="data", label="indices")
    with pytest.raises(InputError, match="toarray"):
        read({"X": sparse.csr_matrix(X), "y": Y})


@pytest.mark.parametrize(("shape", "told"), [((40, 2), "in column 0, 1"), ((40, 3, 3), "")])
def test_another_scale_is_refused(tmp_path, shape, told):
    values = np.random.default_rng(0).uniform(0, 255, shape)
    np.savez(tmp_path / "a.npz", X=values, y=np.arange(40) % 2)
    np.savez(tmp_path / "b.npz", X=values / 255, y=np.arange(40) % 2)
    with pytest.raises(InputError, match=f"b.npz: the inputs {told}.*far outside.*allow=units"):
        read_arrays(tmp_path / "a.npz", tmp_path / "b.npz")


def test_one_hot_labels_must_have_the_same_columns(tmp_path):
    np.savez(tmp_path / "t.npz", X=X, y=np.eye(3)[[0, 1, 2, 2]])
    np.savez(tmp_path / "v.npz", X=X + 1, y=np.eye(2)[Y])  # of the classes 0 and 2
    with pytest.raises(InputError, match=r"3 columns in .*t\.npz, 2 columns in .*v\.npz"):
        read_arrays(tmp_path / "t.npz", tmp_path / "v.npz")


def test_pixels_of_zeros_and_ones_beside_8_bit_ones_are_refused(read):
    with pytest.raises(InputError, match=r"pixels.*0 or 1"):
        encode(read({"x": PIXELS, "y": Y}).encoding, PIXELS % 2)


def test_labels_are_not_taken_from_a_file_with_another_ending(tmp_path):
    for name, array in {"X_train": X, "y_train": Y, "X_val": X + 1, "y": Y[::-1]}.items():
        np.save(tmp_path / name, array)
    with pytest.raises(InputError, match=r"X_val\.npy.*array.*label"):
        read_arrays(tmp_path / "X_train.npy", tmp_path / "X_val.npy")


def test_new_rows_are_found_and_named_as_the_training_rows_are(read, tmp_path):
    samples = read({"X": X, "y": Y, "ID": [1000020.0, np.nan, 7.0, 8.5]}, id="id")
    assert samples.ids == ["train:2", "7", "1000020", "8.5"]
    assert encode(samples.encoding, tmp_path / "t.npz")[1] == ["1000020", "2", "7", "8.5"]
    np.savez(tmp_path / "new.npz", X[[1, 2, 0, 3]])
    assert encode(samples.encoding, tmp_path / "new.npz")[0].tolist() == STANDARD


def test_a_masked_value_is_missing(read):
    masked = np.ma.masked_equal([[-999, 6]], -999)
    with pytest.warns(UserWarning, match=r"infinite.*row 1"):
        assert encode(read({"X": X, "y": Y}).encoding, masked)[0].tolist() == [[0, 1]]


@pytest.mark.parametrize("rows", [[[1, 2], [1]], torch.ones(2, 2, requires_grad=True)])
def test_new_rows_that_are_no_array_are_refused(read, rows):
    with pytest.raises(InputError, match=r"numbers.*rows"):
        encode(read({"X": X, "y": Y}).encoding, rows)
