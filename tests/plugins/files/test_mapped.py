"""NPY files stay on disk, and give the samples that an NPZ file does."""

import tracemalloc

import numpy as np
import pytest

from bistable.core.errors import InputError
from bistable.plugins.files import arrays
from bistable.plugins.files.arrays import read_arrays
from bistable.plugins.files.new_data import encode

RNG = np.random.default_rng(0)
Y = np.array([0, 1, np.nan, 1, 0, 1])


@pytest.mark.parametrize(
    "X", [RNG.normal(5, 2, (6, 3)), RNG.integers(256, size=(6, 4, 5, 3), dtype=np.uint8)]
)
def test_npy_files_equal_an_npz_file(tmp_path, X):
    for name, rows in ("train", slice(6)), ("val", slice(3, 5)):
        np.savez(tmp_path / f"{name}.npz", X=X[rows] + (name == "val"), y=Y[rows])
        np.save(tmp_path / f"X_{name}.npy", X[rows] + (name == "val"))
        np.save(tmp_path / f"y_{name}.npy", Y[rows])
    whole = read_arrays(tmp_path / "train.npz", tmp_path / "val.npz")
    lazy = read_arrays(tmp_path / "X_train.npy", tmp_path / "X_val.npy")
    assert lazy.targets.tolist() == [0, 1, 1, 0, 1, 1, 0]
    assert (lazy.inputs.shape, lazy.inputs.dtype) == (whole.inputs.shape, whole.inputs.dtype)
    for index in (2, slice(4, 7), np.array([[6, 0], [0, 3]])):
        np.testing.assert_array_equal(lazy.inputs[index], whole.inputs[index], strict=True)
    np.testing.assert_array_equal(encode(lazy.encoding, tmp_path / "X_val.npy")[0], lazy.inputs[5:])


@pytest.mark.slow
def test_no_copy_is_held(tmp_path, monkeypatch):
    monkeypatch.setattr("bistable.data.pool.PIECE", 20_000)
    monkeypatch.setattr("bistable.plugins.files.rounded.SAMPLED_VALUES", 20_000)
    monkeypatch.setattr(arrays, "SAMPLED", 50_000)
    X = RNG.normal(3, 2, (4000, 500)).astype(np.float32)
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "kinds.npy", np.arange(4000) % 2)
    read_arrays(tmp_path / "X.npy", label="kinds.npy")  # so that no import is counted
    tracemalloc.start()
    samples = read_arrays(tmp_path / "X.npy", label="kinds.npy")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert np.asarray(samples.inputs).std() == pytest.approx(1, abs=0.05)


def test_two_sets_cannot_share_their_labels(tmp_path):
    for name in ("train", "val", "y"):
        np.save(tmp_path / f"{name}.npy", np.arange(6) % 2)
    with pytest.raises(InputError, match=r"labels.*y\.npy.*y_val\.npy"):
        read_arrays(tmp_path / "train.npy", tmp_path / "val.npy")


def test_token_ids_stay_whole(tmp_path):
    tokens = RNG.integers(200, size=(4, 3), dtype=np.uint8)
    np.savez(tmp_path / "t.npz", X=tokens, y=[0, 1, 0, 1])
    assert "data.standardise=false" in " ".join(read_arrays(tmp_path / "t.npz").notes)
    samples = read_arrays(tmp_path / "t.npz", holdout=0, standardise=False)
    np.testing.assert_array_equal(samples.inputs, tokens.astype(np.int64), strict=True)
    with pytest.raises(InputError, match="array of integers"):
        encode(samples.encoding, tokens / 2)
