import pytest
import torch

from bistable import Reweighting
from bistable.models.runners.looped import Looped
from tests.support import blobs, mlp, replicas, solver_for


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 1e-5), (torch.float64, 1e-13)])
@pytest.mark.parametrize("activation", ["elu", "relu", "tanh"])
@pytest.mark.parametrize("hidden", [(), (70,), (33, 5)])
def test_sparse_evaluation_equals_the_module(dtype, atol, activation, hidden):
    source = blobs(shape=(7, 11), classes=35, density=0.2)
    data = replicas(source, n_test=21, repeats=2, swap=True, dtype=dtype)
    model = mlp(*hidden, activation=activation if hidden else "elu", init_scale=2)
    solver = solver_for(data, Reweighting(model))
    network, batch = solver.problem.classifier.network, data.look_up("test")
    twins = solver.output_of("twin")["y"]
    expected = Looped.__call__(network.engine, twins, batch)
    assert data.pool.sparse
    torch.testing.assert_close(network(twins, batch), expected, rtol=0, atol=atol)


def test_a_gradient_for_the_last_layer_alone_is_kept():
    data = replicas(blobs(shape=(50,), density=0.2))
    solver = solver_for(data, Reweighting(mlp(40)))
    y = solver.y | {"head.bias": solver.y["head.bias"].clone().requires_grad_()}
    assert solver.problem.classifier.network(y, data.look_up("test")).requires_grad
