"""The temporary folders that killed processes leave in the caches."""

import os
import time

import numpy as np
import pytest

from bistable.plugins.files import embedding
from bistable.plugins.files.scratch import remove_abandoned, scratch_folder
from bistable.plugins.language.corpus.reader import read_corpus


def make_old(folder):
    yesterday = time.time() - 24 * 3600
    for path in (*folder.iterdir(), folder):
        os.utime(path, (yesterday, yesterday))


def half_written(folder):
    folder.mkdir(parents=True)
    (folder / "half").write_bytes(b"123")
    return folder


def test_only_idle_and_unlocked_temporary_folders_are_removed(tmp_path):
    dead, new, other = (half_written(tmp_path / n) for n in ("tmpabcd1234", "tmpabcd5678", "mine"))
    (dead / ".lock").touch()
    with scratch_folder(tmp_path) as live:
        for folder in dead, other, live:
            make_old(folder)
        remove_abandoned(tmp_path)
        assert set(tmp_path.iterdir()) == {new, other, live}
    assert set(tmp_path.iterdir()) == {new, other}


@pytest.mark.parametrize("cache", ["features", "tokens"])
def test_a_cache_is_tidied_even_if_it_has_the_entry(tmp_path, monkeypatch, cache):
    monkeypatch.setattr(embedding, "_sentences", lambda model: lambda texts: np.ones((1, 2)))
    train, val = tmp_path / "train.txt", tmp_path / "val.txt"
    train.write_text("some text to learn")
    val.write_text("a target")

    def read():
        if cache == "features":
            embedding.embed("model", ["text"], tmp_path)
        else:
            read_corpus(train, val, root=str(tmp_path))

    read()
    entries = set((tmp_path / cache).iterdir())
    make_old(half_written(tmp_path / cache / "tmpabcd1234"))
    read()
    assert entries
    assert set((tmp_path / cache).iterdir()) == entries
