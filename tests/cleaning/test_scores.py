import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from support import blobs

from bistable.cleaning import ridge, softmax
from bistable.cleaning.known import Known
from bistable.cleaning.scores import CrossFit, of_label
from bistable.data.pool import Pool


def pool_of(inputs):
    return Pool(inputs, torch.float32, torch.device("cpu"), None)


def cross_fit(inputs, labels, trusted=0, network=None):
    rows = np.arange(len(labels))
    known = Known(rows, labels, rows >= len(rows) - trusted, rows < 0)
    features = ridge.features(pool_of(inputs), rows, rows[:100])
    return CrossFit(known, labels.max() + 1, features, network)


def test_leave_one_out_equals_refitting_without_the_sample():
    rng = np.random.default_rng(0)
    X, Y, w = rng.normal(size=(30, 5)), np.eye(3)[rng.integers(3, size=30)], rng.random(30)
    centred, mean = X - w @ X / w.sum(), w @ Y / w.sum()
    found = ridge.leave_one_out(*map(torch.from_numpy, (X, Y, w)))
    for penalty, votes in zip(ridge.PENALTIES, found, strict=True):
        for i in (0, 17):
            rest = np.arange(30) != i
            model = Ridge(penalty, fit_intercept=False).fit(centred[rest], Y[rest] - mean, w[rest])
            np.testing.assert_allclose(votes[i], mean + model.predict(centred[[i]])[0], atol=1e-10)


@pytest.mark.parametrize("width", [20, ridge.LANDMARKS + 1])
def test_the_features_have_the_kernels_as_their_products(width):
    X, rows = np.random.default_rng(0).normal(3, 5, size=(40, width)), np.arange(40)
    scaled = (X - X.mean(axis=0)) / np.sqrt(X.var(axis=0).sum())
    kernels = linear_kernel(scaled), rbf_kernel(scaled, gamma=1)
    for found, kernel in zip(ridge.features(pool_of(X), rows, rows), kernels, strict=True):
        np.testing.assert_allclose(found @ found.T, kernel, atol=1e-4)


def test_scores_are_chances_and_the_planted_noise_is_recovered():
    samples, rng = blobs(n=3000, seed=1), np.random.default_rng(0)
    rates = np.array([[0.7, 0.3, 0.0], [0.0, 0.9, 0.1], [0.1, 0.1, 0.8]])
    labels = np.array([rng.choice(3, p=rates[c]) for c in samples.targets])
    fitted = cross_fit(samples.inputs, labels)
    np.testing.assert_allclose(fitted.plain.noise, rates, atol=0.05)
    scores, right = of_label(fitted.plain.after, fitted.known), labels == samples.targets
    low, high = scores < 0.1, scores >= 0.9
    for part, error in (low, 0.03), (high, 0.03), (~low & ~high, 0.2):  # as the docs say
        assert scores[part].mean() == pytest.approx(right[part].mean(), abs=error)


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
    known = Known(rows, samples.targets, rows < 0, rows < 0)
    logits = softmax.out_of_fold(torch.from_numpy(X), known, torch.from_numpy(weights), 3)
    for fold in known.folds(rows >= 0, softmax.FOLDS):
        model = LogisticRegression(C=1 / softmax.PENALTY, fit_intercept=False, tol=1e-8)
        model.fit(X[~fold], samples.targets[~fold], weights[~fold])
        np.testing.assert_allclose(logits[fold].softmax(1), model.predict_proba(X[fold]), atol=1e-3)


def test_wrong_labels_are_found_among_many_classes():
    samples, wrong = blobs(n=500, shape=(16,), classes=25), np.arange(500) % 5 == 0
    fitted = cross_fit(samples.inputs, (samples.targets + wrong * np.arange(7, 507)) % 25)
    assert roc_auc_score(wrong, -of_label(fitted.plain.after, fitted.known)) > 0.99
