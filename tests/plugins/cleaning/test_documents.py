"""The rows of one document never vouch for each other's labels."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import bistable
from bistable.data.pool import Pool
from bistable.measurements.weights import auroc
from bistable.plugins.cleaning import ridge
from bistable.plugins.cleaning.known import Known
from bistable.plugins.cleaning.near_duplicates import with_duplicates
from bistable.plugins.cleaning.scores import CrossFit


def known_of(labels, documents):
    rows = np.arange(len(labels))
    return Known(rows, labels, rows < 0, rows < 0, rows, documents)


def test_the_ridge_of_the_other_folds_is_scikit_learns():
    rng = np.random.default_rng(0)
    X, labels, weights = rng.normal(size=(60, 5)), rng.integers(3, size=60), rng.uniform(size=60)
    documents, targets = rng.integers(12, size=60), np.eye(3)[labels]
    folds = known_of(labels, documents).folds(np.ones(60, bool), 4)
    found = ridge.out_of_fold(*map(torch.from_numpy, (X, targets, weights)), folds)
    for fold in folds:
        assert not set(documents[fold]) & set(documents[~fold])
        model = Ridge(ridge.PENALTIES[3]).fit(X[~fold], targets[~fold], weights[~fold])
        own, whole = (np.average(targets[m], 0, weights[m]) for m in (~fold, slice(None)))
        np.testing.assert_allclose(found[3, fold], model.predict(X[fold]) - own + whole, atol=1e-9)


def test_a_stock_phrase_in_all_documents_does_not_keep_other_duplicates_apart():
    rng = np.random.default_rng(0)
    X, patient = rng.normal(size=(300, 20)), np.arange(30).repeat(10)
    labels = rng.integers(2, size=300)
    X[::10], labels[::10] = X[0], 0  # the first row of every patient
    X[25], labels[25] = X[15], labels[15]  # patients 1 and 2 share a row
    pool = Pool(X, torch.float32, torch.device("cpu"), None)
    units = with_duplicates(known_of(labels, patient), pool, torch.tensor(X / 20**0.5)).units
    assert units.tolist() == (10 * np.where(patient == 2, 1, patient)).tolist()


def test_labels_that_are_chance_for_each_patient_are_not_predictable():
    rng = np.random.default_rng(0)
    patient = np.arange(30).repeat(20)
    X = rng.normal(size=(30, 40))[patient] + 0.5 * rng.normal(size=(600, 40))
    labels, features = rng.integers(2, size=30)[patient], [torch.tensor(X / 7, dtype=torch.float32)]
    assert not CrossFit(known_of(labels, None), 2, features).blind
    assert CrossFit(known_of(labels, patient), 2, features).blind


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_patient_whose_rows_are_all_wrong_is_found():
    rng = np.random.default_rng(0)
    patient, truth = np.arange(60).repeat(12), np.arange(60) % 2
    own = rng.normal(size=(60, 60)) + 0.8 * truth[:, None]
    X = own[patient] + 1.5 * rng.normal(size=(720, 60))
    wrong = (np.arange(60) < 8)[patient]

    def found(**keys):
        suspects = bistable.clean(X, truth[patient] ^ wrong, **keys).suspects.sort_values("id")
        return auroc(-suspects["score"].to_numpy(), wrong), suspects["flagged"][wrong].mean()

    together, apart = found(document=patient), found()
    assert together[0] > 0.95 and together[1] > 0.7
    assert apart[1] < together[1] - 0.1


def test_too_few_documents_are_refused():
    X = np.random.default_rng(0).normal(size=(60, 3))
    with pytest.raises(bistable.InputError, match=r"documents.* 3\b.*data\.document"):
        bistable.clean(X, np.arange(60) % 2, document=np.arange(60) // 20)
