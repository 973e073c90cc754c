import numpy as np
import pytest

from bistable import InputError, Replicas, Samples, Split
from bistable.core.randomness import Positions
from bistable.data.samples import Role
from tests.support import blobs, replicas

MANY = blobs(n=6000, classes=10)


def test_sets_are_disjoint_and_differ_between_repeats():
    data = replicas(repeats=2, swap=True, neighbours=3)
    rows = np.hstack([labelled.rows for labelled in data.sets.values()])
    assert [len(set(row)) for row in rows] == [30 + 20 + 20 + 20 + 3] * 2
    assert set(rows[0]) != set(rows[1])


def test_validation_sets_of_two_sizes_nest_beside_the_same_training_set():
    small, large = replicas(n_val=10, swap=True), replicas(n_val=50, swap=True, neighbours=2)
    for name in ("train", "test", "val", "ghost"):
        rows = small.sets[name].rows
        assert (large.sets[name].rows[:, : rows.shape[1]] == rows).all()


def test_copies_differ_in_the_perturbed_set_alone():
    data = replicas(swap=True, neighbours=2)
    assert len(data.draw("train", None, range(1)).rows) == 1
    original, twin, *neighbours = data.draw("val", None, range(1)).rows
    assert (twin == data.sets["ghost"].rows[0]).all()
    for j, rows in enumerate(neighbours):
        assert np.flatnonzero(rows != original).tolist() == [data.edited[0, j]]
        assert rows[data.edited[0, j]] == data.sets["spare"].rows[0, j]


@pytest.mark.parametrize("sampling", ["uniform", "epochs"])
def test_any_stretch_of_positions_is_a_slice_of_one_sequence(sampling):
    whole = Positions(0, [(0, 0)], "train", 7, sampling).take(0, 7000)
    assert (
        Positions(0, [(0, 0)], "train", 7, sampling).take(2040, 4200) == whole[:, 2040:4200]
    ).all()
    in_epochs = (np.sort(whole.reshape(-1, 7)) == np.arange(7)).all()
    assert in_epochs == (sampling == "epochs")
    assert np.bincount(whole[0]).min() > 900


def planted(**options):
    data = Replicas(MANY, Split(n_train=5000, n_val=10, n_test=10, **options))
    train = data.sets["train"]
    return MANY.targets[train.rows[0]], train.targets[0]


def test_kinds_of_noise():
    true, given = planted(noise=0.5)
    assert (true != given).mean() == pytest.approx(0.45, abs=0.01)
    true, given = planted(noise=0.2, noise_kind="other")
    assert (true != given).sum() == 1000
    true, given = planted(noise=1, noise_kind="pairs", pairs=[(3, 8)])
    assert (given == np.where(true == 3, 8, true)).all()
    true, given = planted(noise=1, noise_kind="pairs")
    assert (given == (true + 1) % 10).all()


def test_thinning_after_the_split_shrinks_the_set_and_its_classes_geometrically():
    counts = np.bincount(planted(imbalance=10, thin_after_split=True)[0])
    profile = 10 ** -np.linspace(0, 1, 10)
    assert counts / counts[0] == pytest.approx(profile, rel=0.25)
    assert counts.sum() == round(5000 * profile.mean())


def test_one_level_puts_noise_on_all_sets_but_validation():
    data = replicas(MANY, 500, 500, 500, single_level=True, swap=True, neighbours=300)
    wrong = {name: (s.targets != MANY.targets[s.rows]).mean() for name, s in data.sets.items()}
    assert wrong.pop("val") == 0
    assert list(wrong.values()) == pytest.approx([0.27] * 4, abs=0.07)


def test_users_sets_keep_their_roles():
    source = blobs(n=100)
    roles = np.repeat([Role.TRAIN, Role.TRUSTED], [60, 40])
    source = Samples(source.inputs, source.targets, source.classes, roles)
    data = Replicas(source, Split(), swap=True, neighbours=2)
    assert sorted(data.sets["train"].rows[0]) == list(range(60))
    assert not data.wrong_labels().any()
    trusted = {name: data.sets[name].rows[0] for name in ("val", "ghost", "spare", "test")}
    assert [len(rows) for rows in trusted.values()] == [14, 14, 2, 10]
    assert sorted(np.hstack(list(trusted.values()))) == list(range(60, 100))
    with pytest.raises(InputError, match=r"trusted.* 30 "):
        Replicas(source, Split(n_val=31))
