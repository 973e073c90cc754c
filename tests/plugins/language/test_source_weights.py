"""Shares of sources, against closed forms and planted truths."""

import json
import re
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from bistable import (
    SABA,
    TSGD,
    InputError,
    Level,
    Replicas,
    Samples,
    SourceWeights,
    Split,
    Unrolled,
)
from bistable.data.samples import Role
from bistable.plugins.language.checks import _saved_bytes, bytes_to_train
from bistable.plugins.language.tiny_lm import TinyLM
from tests.stored_runs import findings_of, shows
from tests.support import (
    ROOT,
    assert_matches_finite_differences,
    blobs,
    mlp,
    replicas,
    solver_for,
    train,
    vendors,
)


def grouped(**options):
    """Three groups of very different sizes."""
    groups = np.random.default_rng(0).choice(3, 400, p=[0.7, 0.2, 0.1])
    return replicas(replace(blobs(), fields={"group": groups}), 120, noise=0, **options)


def tilted(data, **options):
    solver = solver_for(data, SourceWeights(mlp(5)), **options)
    solver.x["logits"].copy_(torch.tensor([0.5, 0.2, 0.3], dtype=torch.float64).log())
    return solver


def by_definition(solver, batch):
    losses = solver.problem.classifier.loss(solver.y, batch)
    members = [batch["group"] == s for s in range(3)]
    means = [(losses * member).sum(1) / member.sum(1) for member in members]
    return 0.5 * means[0] + 0.2 * means[1] + 0.3 * means[2]


@pytest.mark.parametrize("size", [3, 7, None])
def test_g_weighs_each_source_by_its_share_and_not_by_its_size(size):
    solver = tilted(grouped(repeats=2, swap=True))
    batch = solver.data.draw("train", size, range(1, 2))
    g = solver.problem.inner_loss(solver.x, solver.y, batch).mean(dim=1)
    torch.testing.assert_close(g, by_definition(solver, batch))


def test_fixed_batches_add_up_to_g_although_they_lack_sources():
    solver = tilted(grouped(repeats=2, swap=True), kind=SABA, inner=Level(lr=0.1, batch_size=2))
    whole = solver.data.draw("train", None, range(1))
    parts = [solver.problem.inner_loss(solver.x, solver.y, batch) for batch in whole.split(2)]
    torch.testing.assert_close(torch.cat(parts, dim=1).mean(dim=1), by_definition(solver, whole))


def test_the_hypergradient_matches_finite_differences():
    assert_matches_finite_differences(Unrolled(), tilted(grouped(repeats=2), T=3))


def test_a_batch_that_cannot_hold_every_source_is_refused():
    with pytest.raises(InputError, match=r"all 3 sources, and inner\.batch_size=2"):
        tilted(grouped(), inner=Level(lr=0.1, batch_size=2))


class Unigram(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.zeros(4))

    def forward(self, ids):
        return self.logits.expand(*ids.shape, 4)


def unigram_shares(sources, mixture):
    """Each set holds the four tokens in exactly its proportions, so y* = Σ wₛ pₛ has no noise."""
    sets = [*sources, np.array(mixture) @ sources]
    tokens = [np.arange(4).repeat(np.rint(1000 * np.array(p)).astype(int)) for p in sets]
    groups = np.arange(len(sets)).repeat(10)
    following = np.concatenate(tokens).reshape(len(groups), -1)
    roles = np.where(groups < len(sources), Role.TRAIN, Role.TRUSTED).astype(np.int8)
    samples = Samples(following, roles=roles, fields={"next": following, "group": groups})
    data = Replicas(samples, Split(), hold_out=False, dtype=torch.float64)
    inner, outer = Level(lr=2.0, batch_size=None), Level(lr=0.05, batch_size=None)
    options = {"T": 4, "inner": inner, "outer": outer, "optimizer": torch.optim.Adam}
    solver = TSGD(SourceWeights(Unigram), data, **options)
    train(solver, 150)
    return solver.x["logits"].softmax(dim=1)[0].tolist()


A, B, C = [0.7, 0.1, 0.1, 0.1], [0.1, 0.6, 0.2, 0.1], [0.1, 0.1, 0.3, 0.5]


@pytest.mark.slow
def test_a_unigram_model_recovers_a_planted_mixture():
    assert unigram_shares([A, B, C], [0.6, 0.3, 0.1]) == pytest.approx([0.6, 0.3, 0.1], abs=0.02)


@pytest.mark.slow
def test_two_copies_of_a_source_share_its_weight():
    shares = unigram_shares([A, A, B, C], [0.6, 0, 0.3, 0.1])
    assert shares == pytest.approx([0.3, 0.3, 0.3, 0.1], abs=0.02)


def on_text(model, window=8, **options):
    tokens = np.random.default_rng(0).integers(4, size=(12, window + 1))
    roles = np.repeat([Role.TRAIN, Role.TRUSTED], 6).astype(np.int8)
    fields = {"next": tokens[:, 1:], "group": np.arange(12) % 2}
    data = Replicas(Samples(tokens[:, :-1], roles=roles, fields=fields), Split(), hold_out=False)
    return solver_for(data, SourceWeights(model, **options))


class Mixing(torch.nn.Module):
    """Each place sums the places that `sees` gives it. Its head starts at zero."""

    def __init__(self, sees):
        super().__init__()
        self.sees, self.tokens = sees.float(), torch.nn.Embedding(4, 4)
        self.head = torch.nn.Parameter(torch.zeros(4, 4))

    def forward(self, ids):
        mixed = self.sees.to(self.head) @ self.tokens(ids) @ self.head
        return torch.nn.functional.dropout(mixed, 0.1)  # in evaluation too


EARLIER = torch.ones(8, 8).tril()


@pytest.mark.parametrize(
    "sees",
    [torch.ones(8, 8), torch.ones(8, 8).tril(1), torch.block_diag(*[torch.ones(2, 2)] * 4)],
    ids=["all", "the next", "in pairs"],
)
def test_a_model_that_sees_later_tokens_is_refused(sees):
    with pytest.raises(InputError, match=r"Mixing.*causal"):
        on_text(partial(Mixing, sees))
    assert on_text(partial(Mixing, sees), check_causal=False).problem.classifier.vocabulary == 4
    assert on_text(partial(Mixing, sees * EARLIER)).problem.classifier.vocabulary == 4


def test_a_window_that_cannot_fit_is_refused_without_being_run():
    lengths = []

    def model(input_shape):
        module = TinyLM(input_shape, vocabulary=4, heads=16)
        module.register_forward_pre_hook(lambda _, given: lengths.append(given[0].shape[1]))
        return module

    with pytest.raises(InputError, match=r"data\.window=65536.*Lower data\.window"):
        on_text(model, window=2**16)
    assert max(lengths) < 1000


def test_a_long_windows_memory_is_extrapolated_from_short_ones():
    model, ids = TinyLM([1024], vocabulary=4, width=16), torch.zeros(1, 1024, dtype=torch.int64)
    saved, attention = _saved_bytes(model, ids), 4 * 1024**2 * 4
    assert bytes_to_train(model, ids) == pytest.approx(sum(saved) + 2 * attention, rel=0.01)


def test_the_guides_lines_keep_the_shares_for_a_budget(tmp_path, monkeypatch):
    page = (ROOT / "docs/sources.md").read_text(encoding="utf-8")
    [lines] = [code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "budget" in code]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "outputs/mix").mkdir(parents=True)
    mixture = {"sources": ["small", "large"], "probabilities": [0.6, 0.4]}
    (tmp_path / "outputs/mix/mixture.json").write_text(json.dumps(mixture))
    names = {"my_datasets": {"small": range(-1000, 0), "large": range(300_000)}}
    exec(lines, names)
    rows = Counter(names["mixed"][i] for i in range(len(names["mixed"])))
    small = [count for row, count in rows.items() if row < 0]
    assert rows.total() == names["budget"] and sum(small) == 0.6 * names["budget"]
    assert max(small) - min(small) <= 1 and len(small) == 1000
    assert len(rows) - len(small) == 0.4 * names["budget"]  # no row of the large one repeats


@pytest.mark.slow
def test_a_tables_groups_come_in_the_order_of_their_wrong_labels(bistable):
    given = ["problem=source_weights", *vendors(), "hydra.run.dir=out"]
    out = bistable(*given, "logger=none").out
    shares = pd.read_csv("out/learned.csv").pivot_table("value", "repeat", "name")
    assert ((shares[0] > shares[20]) & (shares[20] > shares[80])).all()
    [gain] = findings_of("out", "gain")
    assert gain.numbers["verdict"] == "yes" and shows(out, gain)
