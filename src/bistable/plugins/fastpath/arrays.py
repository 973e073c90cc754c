"""View batches and parameters as the NumPy arrays that the kernels take, mostly without copies."""

import math
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from bistable.core.params import Params
from bistable.data.batch import Drawn
from bistable.data.pool import Pool
from bistable.models.runners.stacked import StackedMLP
from bistable.plugins.fastpath.kernels.arguments import CODES, NONE, Inputs, Layer, Model, as_inputs

#: The kernels compute in these types, and on the CPU only.
KERNEL_DTYPES = (torch.float32, torch.float64)

_pool_views: WeakKeyDictionary[Pool, Inputs | None] = WeakKeyDictionary()


def batch_arrays(batch: Drawn, features: int) -> tuple[Inputs, np.ndarray]:
    """Return a matrix of samples, and the rows of it that the batch holds, (lists, samples).

    The matrix is the whole pool if the kernels can read that in place, and otherwise the batch's
    own samples. Augmented images are not in the pool.
    """
    pool = batch.pool
    if math.prod(pool.inputs.shape[1:]) != features:
        raise ValueError(f"these samples do not have the model's {features} features")
    try:
        inputs = _pool_views[pool]
    except KeyError:
        inputs = _pool_views[pool] = _view_of(pool)
    if inputs is not None and batch.crop_seeds is None:
        return inputs, np.ascontiguousarray(batch.rows, np.int64)
    inputs = as_inputs(batch.shared["inputs"].flatten(2).flatten(0, 1), pool.dtype)
    return inputs, np.arange(batch.rows.size, dtype=np.int64).reshape(batch.rows.shape)


def _view_of(pool: Pool) -> Inputs | None:
    """Return all inputs of the pool as the kernels read them, or None if that would take a copy."""
    if pool.statistics:  # the kernels divide pixels by 255, but do not normalise them
        return None
    if isinstance(pool.inputs, Tensor) and pool.inputs.dtype in (torch.uint8, pool.dtype):
        return as_inputs(pool.inputs.flatten(1), pool.dtype)
    return None


def model_arrays(mlp: StackedMLP, params: Params, dtype: torch.dtype, depth: int) -> list[Model]:
    """Return each replica's first `depth` layers, 1 or 2, as views of the tensors in `params`.

    The kernels need contiguous arrays, with the first layer's weights stored feature by feature.
    A tensor that is stored otherwise is replaced in `params` by a copy that is stored so.
    """
    first_weight, _ = mlp.layers[0]
    replicas = len(params[first_weight])
    arrays: list[np.ndarray] = []
    for name in chain(*mlp.layers[:depth]):
        value, shape = params[name], (replicas, *mlp.shapes[name])
        if value.shape != shape or value.dtype != dtype:
            raise ValueError(f"{name} must be {dtype} of shape {shape}")
        array = (value.detach() if value.requires_grad else value).numpy()
        if name == first_weight:
            array = array.swapaxes(1, 2)
        replicas_overlap = replicas > 1 and array.strides[0] == 0
        if replicas_overlap or not array[0].flags.c_contiguous:
            array = array.copy()
            params[name] = torch.from_numpy(array.swapaxes(1, 2) if name == first_weight else array)
        arrays.append(array)
    if depth == 2:
        W, b, V, c = arrays
        activation = CODES[mlp.activation]
    else:
        W, b = arrays
        V, c = W[:, :0], b  # a second layer without weights, which the kernels skip
        activation = NONE
    return [
        Model(Layer(W[r], b[r, None]), Layer(V[r], c[r, None]), activation) for r in range(replicas)
    ]
