"""The work that a table takes for each of its columns."""

import cProfile
import pstats

import numpy as np
import pandas as pd
import pytest

from bistable.plugins.files.new_data import encode
from bistable.plugins.files.table.reader import read_table
from tests.support import mentions


def written(path, columns):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, columns)).round(4)).add_prefix("c")
    for name in frame.columns[::8]:
        frame[name] = rng.choice([*"abc"], len(frame))
    frame.assign(y=rng.choice([*"uv"], len(frame))).to_csv(path, index=False)
    return frame


def calls(function, *args, **keys):
    profile = cProfile.Profile()
    result = profile.runcall(function, *args, **keys)
    return pstats.Stats(profile).total_calls, result


def test_a_column_takes_few_calls(tmp_path):
    counts = []
    for columns in 8, 8, 72:  # the first round imports
        frame = written(tmp_path / "t.csv", columns)
        reading, samples = calls(read_table, tmp_path / "t.csv", label="y")
        counts.append((reading, calls(encode, samples.encoding, frame.head(1))[0]))
    reading, predicting = np.subtract(counts[2], counts[1]) / 64
    assert reading < 3000 and predicting < 900


@pytest.mark.parametrize("piece", [1, 16 * 60 * 3, 2**22])
def test_a_remark_names_its_column_however_many_are_compared_together(tmp_path, monkeypatch, piece):
    frame = written(tmp_path / "t.csv", 12)
    encoding = read_table(tmp_path / "t.csv", label="y").encoding
    monkeypatch.setattr("bistable.plugins.files.table.encoding.PIECE", piece)
    frame["c10"] *= 8
    frame.loc[4, "c5"] = 99999
    with pytest.warns(UserWarning) as caught:
        encode(encoding, frame, allow="all")
    said = [str(each.message) for each in caught]
    assert any(mentions(text, "scale", "'c10' (") for text in said)
    assert sum(text.count("'c") for text in said if "scale" in text) == 1
