import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel

from bistable import mnist10k
from bistable.core.signals import STOP, Interrupted
from bistable.data.pool import Pool
from bistable.plugins.cleaning import noise, ridge, softmax
from bistable.plugins.cleaning.known import Known
from bistable.plugins.cleaning.near_duplicates import with_duplicates
from bistable.plugins.cleaning.scores import CrossFit, of_label
from tests.support import blobs


def pool_of(inputs):
    return Pool(inputs, torch.float32, torch.device("cpu"), None)


def cross_fit(inputs, labels, trusted=0, network=None):
    rows = np.arange(len(labels))
    known = Known(rows, labels, rows >= len(rows) - trusted, rows < 0, rows)
    features = ridge.features(pool_of(inputs), rows, rows[:100])
    known = with_duplicates(known, pool_of(inputs), features[0])
    return CrossFit(known, labels.max() + 1, features, network)


def flags(inputs, labels):
    fitted = cross_fit(inputs, labels)
    return of_label(fitted.alone().after, fitted.known) < 0.5


def spoiled(truth, share=0.1, seed=0):
    rng, classes = np.random.default_rng(seed), truth.max() + 1
    wrong = rng.random(len(truth)) < share
    return (truth + wrong * rng.integers(1, classes, len(truth))) % classes, wrong


@pytest.mark.parametrize("width", [5, 60])
def test_leave_one_out_equals_refitting_without_the_sample_and_its_copies(width):
    rng, originals = np.random.default_rng(0), np.array([*range(28), 17, 17])
    X = rng.normal(size=(30, width))[originals]
    Y, w = np.eye(3)[rng.integers(3, size=30)], rng.random(30)
    found = ridge.leave_one_out(*map(torch.from_numpy, (X, Y, w, originals)))
    for penalty, votes in zip(ridge.PENALTIES, found, strict=True):
        for i in (0, 17, 29):
            rest = originals != originals[i]
            expected = Ridge(penalty).fit(X[rest], Y[rest], w[rest]).predict(X[[i]])[0]
            shift = np.average(Y, 0, w) - np.average(Y[rest], 0, w[rest])
            np.testing.assert_allclose(votes[i], expected + shift, atol=1e-8)


@pytest.mark.parametrize("width", [20, ridge.LANDMARKS + 1])
def test_the_features_have_the_kernels_as_their_products(width):
    X, rows = np.random.default_rng(0).normal(3, 5, size=(40, width)), np.arange(40)
    scaled = (X - X.mean(axis=0)) / np.sqrt(X.var(axis=0).sum())
    kernels = linear_kernel(scaled), rbf_kernel(scaled, gamma=1)
    for found, kernel in zip(ridge.features(pool_of(X), rows, rows), kernels, strict=True):
        np.testing.assert_allclose(found @ found.T, kernel, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("width", [3, 6])
def test_scores_are_chances_and_the_planted_noise_is_recovered(width):
    samples, rng = blobs(n=3000, shape=(width,), seed=1), np.random.default_rng(0)
    rates = np.array([[0.7, 0.3, 0.0], [0.0, 0.9, 0.1], [0.1, 0.1, 0.8]])
    labels = np.array([rng.choice(3, p=rates[c]) for c in samples.targets])
    fitted = cross_fit(samples.inputs, labels)
    np.testing.assert_allclose(fitted.plain.noise, rates, atol=0.05)
    right = labels == samples.targets
    for belief in fitted.plain, fitted.alone():
        scores = of_label(belief.after, fitted.known)
        for part, error in enumerate([0.03, 0.1, 0.1, 0.03]):
            within = np.digitize(scores, [0.1, 0.5, 0.9]) == part
            assert scores[within].mean() == pytest.approx(right[within].mean(), abs=error)


def test_wrong_labels_are_flagged_among_a_few_hundred_zeros_and_ones():
    digits = mnist10k()
    rows = np.flatnonzero(digits.targets < 2)[300:550]
    labels, wrong = spoiled(digits.targets[rows])
    assert (flags(digits.inputs[rows], labels) != wrong).sum() <= 2


@pytest.mark.parametrize(("rows", "width"), [(100, 2), (150, 300), (600, 100)])
@pytest.mark.parametrize("share", [0, 0.1])
def test_among_clear_classes_just_the_wrong_labels_are_flagged(rows, width, share):
    truth = np.arange(rows) % 3
    inputs = np.random.default_rng(0).normal(size=(rows, width)) + 12 * np.eye(3, width)[truth]
    labels, wrong = spoiled(truth, share)
    np.testing.assert_array_equal(flags(inputs, labels), wrong)


@pytest.mark.slow
@pytest.mark.parametrize(("copies", "jitter"), [(2, 0), (60, 0), (4, 1.0)])
def test_copies_do_not_vouch_for_each_other(copies, jitter):
    X, truth = (each[:300] for each in load_digits(return_X_y=True))
    labels, wrong = spoiled(truth)
    rows = np.concatenate([np.arange(300), np.tile(np.arange(0, 300, copies // 2), copies - 1)])
    found = flags(X[rows] + np.random.default_rng(0).normal(0, jitter, X[rows].shape), labels[rows])
    assert found[:300][wrong].mean() > 0.9 and found[:300][~wrong].mean() < 0.03
    np.testing.assert_array_equal(found, found[rows])


@pytest.mark.parametrize("share", [0, 0.02, 0.1])
def test_rows_that_meet_by_chance_are_each_others_evidence(share):
    codes = np.arange(600) % 20  # a category that decides the class, and nothing else
    labels, wrong = spoiled(codes % 4, share)
    np.testing.assert_array_equal(flags(np.eye(20)[codes], labels), wrong)


def test_near_copies_are_found_across_blocks_and_share_a_fold(monkeypatch):
    monkeypatch.setattr("bistable.plugins.cleaning.near_duplicates.BLOCK", 600)
    samples, rows = blobs(n=1000, shape=(30,)), np.arange(1500) % 1000
    inputs = samples.inputs[rows] + np.random.default_rng(0).normal(0, 0.05, (1500, 30))
    known = cross_fit(inputs, samples.targets[rows]).known
    assert (known.originals == rows).mean() > 0.97
    folds = np.array(known.folds(np.arange(1500) >= 500))
    np.testing.assert_array_equal(folds, folds[:, known.originals])
    assert (folds.sum(axis=0)[500:] == 1).all()


def test_the_noise_model_stops_when_asked_to(monkeypatch):
    fitted = cross_fit(blobs().inputs, blobs().targets)
    monkeypatch.setattr(STOP, "signal", 15)
    with pytest.raises(Interrupted):
        noise.believe(fitted.plain_votes, fitted.known)


def test_the_weights_see_through_a_faulty_rule_that_plain_cross_fitting_learns():
    samples, rng = blobs(n=700, seed=1), np.random.default_rng(0)
    wrong = (samples.inputs[:, 0] > np.median(samples.inputs[:, 0])) & (np.arange(700) < 600)
    fitted = cross_fit(samples.inputs, (samples.targets + wrong) % 3, trusted=100)
    weights = (0.5 - 0.6 * (wrong[:600] - 0.5) + rng.normal(0, 0.25, 600)).clip(0, 1)
    plain, weighted = (
        roc_auc_score(wrong[:600], -of_label(belief.after, fitted.known)[:600])
        for belief in (fitted.plain, fitted.weighted(weights))
    )
    assert fitted.misled and plain < 0.8 and weighted > 0.9
    assert not cross_fit(samples.inputs, samples.targets, trusted=100).misled


@pytest.mark.parametrize("trusted", [0, 300])
def test_a_rare_class_that_overlaps_the_common_one_is_not_flagged(trusted):
    rare = np.arange(900) % 10 == 0
    inputs = np.random.default_rng(0).normal(size=(900, 4)) + np.outer(rare, [1.5, 0, 0, 0])
    fitted = cross_fit(inputs, rare.astype(int), trusted)
    assert (of_label(fitted.plain.before, fitted.known)[rare] < 0.5).mean() > 0.5
    assert (of_label(fitted.plain.after, fitted.known)[rare] < 0.5).mean() < 0.05


def test_with_nothing_trusted_overlapping_classes_rank_nearly_as_by_the_true_chances():
    rng, rare = np.random.default_rng(0), np.arange(4000) % 8 == 0
    inputs, wrong = (
        rng.normal(size=(4000, 4)) + np.outer(rare, [1.5, 0, 0, 0]),
        rng.random(4000) < 0.2,
    )
    odds = 1.5 * inputs[:, 0] - 1.5**2 / 2 - np.log(7)
    best = roc_auc_score(wrong, np.where(rare ^ wrong, -odds, odds))
    fitted = cross_fit(inputs, (rare ^ wrong).astype(int))
    plain, alone = (
        roc_auc_score(wrong, -of_label(belief.after, fitted.known))
        for belief in (fitted.plain, fitted.alone())
    )
    assert alone > max(plain, best - 0.02)


def test_inputs_that_say_nothing_flag_nothing_unless_the_users_model_reads_them():
    rng = np.random.default_rng(0)
    inputs, truth, wrong = (
        rng.normal(size=(500, 6)),
        rng.integers(3, size=500),
        rng.random(500) < 0.1,
    )
    fitted = cross_fit(inputs, (truth + wrong) % 3)
    assert fitted.blind and of_label(fitted.plain.after, fitted.known).min() > 0.5
    fitted = cross_fit(inputs, (truth + wrong) % 3, network=lambda _: np.eye(3)[truth] * 0.9)
    assert roc_auc_score(wrong, -of_label(fitted.plain.after, fitted.known)) > 0.99


def test_softmax_regression_is_scikit_learns_on_each_fold():
    samples, rows = blobs(n=100), np.arange(100)
    X, weights = samples.inputs / 20, np.random.default_rng(0).random(100)
    known = Known(rows, samples.targets, rows < 0, rows < 0, rows)
    logits = softmax.out_of_fold(torch.from_numpy(X), known, torch.from_numpy(weights), 3)
    for fold in known.folds(rows >= 0, softmax.FOLDS):
        model = LogisticRegression(C=1 / softmax.PENALTY, fit_intercept=False, tol=1e-8)
        model.fit(X[~fold], samples.targets[~fold], weights[~fold])
        np.testing.assert_allclose(logits[fold].softmax(1), model.predict_proba(X[fold]), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [25, noise.ALL_PAIRS + 20])
@pytest.mark.parametrize("to_next_class", [False, True])
def test_wrong_labels_are_flagged_among_many_classes(classes, to_next_class):
    samples = blobs(n=12 * classes, shape=(16,), classes=classes)
    labels, wrong = spoiled(samples.targets, 0.15)
    found = flags(samples.inputs, (samples.targets + wrong) % classes if to_next_class else labels)
    assert found[wrong].mean() > (0.75 if to_next_class else 0.9) and found[~wrong].mean() < 0.02
