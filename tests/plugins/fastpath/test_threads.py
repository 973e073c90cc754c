import multiprocessing
import os

import pytest
import torch

from bistable import Reweighting
from bistable.plugins.fastpath.lowrank import LowRank
from tests.support import blobs, estimate_with, mlp, replicas, solver_for


@pytest.fixture(autouse=True)
def restore_threads():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def results(threads, repeats, T=3):
    """Of both kernels, for the first repeat and for all."""
    torch.set_num_threads(threads)
    source = blobs(shape=(50,), density=0.2)
    data = replicas(source, repeats=repeats, swap=True, dtype=torch.float32)
    solver = solver_for(data, Reweighting(mlp(40)), T=T)
    y, gradient = estimate_with(LowRank(), solver)
    logits = solver.problem.classifier.network(y, data.look_up("test", copies=2))
    return [*y.values(), gradient["logits"], logits]


@pytest.mark.parametrize("T", [3, 30])
def test_results_depend_on_neither_threads_nor_other_replicas(T):
    alone, many = results(1, 1, T), results(1, 4, T)
    assert all(torch.equal(a, b[:2]) for a, b in zip(alone, many, strict=True))
    for threads in 2, 3, 16:
        assert all(map(torch.equal, results(threads, 4, T), many))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_gets_threads_of_its_own():
    solver = solver_for(replicas(repeats=4, dtype=torch.float32))
    torch.set_num_threads(2)
    expected = estimate_with(LowRank(), solver)[1]["logits"]

    def again():
        assert torch.equal(estimate_with(LowRank(), solver)[1]["logits"], expected)

    child = multiprocessing.get_context("fork").Process(target=again, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
