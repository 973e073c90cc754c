"""The unrolled hypergradient, with the large linear layers of any module kept in factors.

For such a layer, a step asks autograd for the gradient of its outputs in place of its weight's. The
factors stay in the graph, so autograd finds their adjoints itself. The weight is only read, until a
block of steps ends and it is formed. All other parameters step as in `descend`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bistable.core.counts import prepaid, spend
from bistable.core.params import Params, detached, gradient, leaves, stepped, trainable
from bistable.data.batch import Batch
from bistable.hypergradients.base import InnerSteps, compiled_step, total
from bistable.hypergradients.factors import Layer, LayerOnData, Pass
from bistable.models.runners.factored_weight import NeedsMatrix
from bistable.problems.base import Problem

# A product with fewer entries of weights than this gains less than the further operations cost.
FEWEST_ENTRIES = 200_000
# The limits of a block. With fewer than FEWEST_STEPS it does not pay. With more than MOST_STEPS, a
# job's dry run would be too short to measure the memory of whole blocks.
MOST_ROWS, FEWEST_STEPS, MOST_STEPS = 256, 3, 32
# A step takes and returns a layer's tensors under keys that begin with this.
FACTOR = "factor:"


@dataclass(frozen=True)
class Plan:
    """How one layer is kept in factors.

    Attributes:
        rows: The number of rows that one step adds to the factors.
        steps: The number of steps in a block.
        on_data: Whether its inputs are those of the batch, and so are known in advance.
    """

    rows: int
    steps: int
    on_data: bool


def plans_for(problem: Problem, x: Params, y: Params, train: Batch, val: Batch) -> dict[str, Plan]:
    """Return a plan for each weight in y that can be kept in factors, and is large enough for it.

    This evaluates both losses with a stand-in for each large matrix, and leaves out the matrices
    that are needed as such. `train` is the batch of one inner step.
    """
    names = [
        name
        for name, value in trainable(y).items()
        if value.ndim == 3 and _pays(value, len(train), len(value))
    ]
    while names:
        passes = {name: Pass(name, y[name], Layer(y[name]).parts()) for name in names}
        try:
            problem.inner_loss(leaves(x), leaves(y) | _weights(passes), train)
            plans = {name: _plan(each, train) for name, each in passes.items()}
            problem.outer_loss(leaves(x), leaves(y) | _weights(passes), val)
        except NeedsMatrix as error:
            names.remove(error.args[0])
        except Exception:  # code that takes ordinary tensors alone
            break
        else:
            if all(plans.values()):
                return {name: plan for name, plan in plans.items() if plan}
            names = [name for name in names if plans[name]]  # these may now run in another way
    return {}


def _plan(layer: Pass, batch: Batch) -> Plan | None:
    """Return a layer's plan from its recorded calls on `batch`, or None if factors don't pay."""
    inputs = layer.joined(layer.inputs)
    rows = max(inputs.shape[1], 1)
    if not _pays(layer.like, rows, replicas=len(layer.inputs[0])):
        return None
    # Each step checks that the inputs are the data, and that would wait for a GPU.
    on_data = inputs.is_cpu and not inputs.requires_grad and _are_data(inputs, batch.inputs)
    # The data need no gradient, so a row of their factors costs about half as much.
    block_rows = min(_block_rows(layer.like) * (2 if on_data else 1), MOST_ROWS)
    return Plan(rows, min(block_rows // rows, MOST_STEPS), on_data)


def _pays(weight: Tensor, rows: int, replicas: int) -> bool:
    """Return whether factors pay, with so many rows in a step and replicas in one product."""
    is_large = replicas * weight.shape[1] * weight.shape[2] >= FEWEST_ENTRIES
    return is_large and _block_rows(weight) >= FEWEST_STEPS * rows


def _block_rows(weight: Tensor) -> int:
    """Return the most rows of a block. With more, the factors would be larger than the weight."""
    _, width, features = weight.shape
    return min(width * features // (width + features), MOST_ROWS)


def _are_data(inputs: Tensor, data: Tensor) -> bool:
    return data.ndim > 2 and data.dtype == inputs.dtype and inputs.equal(data.flatten(2))


def hypergradient(
    plans: Mapping[str, Plan],
    problem: Problem,
    x: Params,
    y: Params,
    inner: InnerSteps,
    outer: Batch,
) -> tuple[Params, Params]:
    """Return what `Unrolled` does, for plain steps. This overwrites the planned weights in y.

    Raise `NeedsMatrix` if a weight is not used as its plan says.
    """
    x = leaves(x)
    with prepaid():
        rest, layers = _descend(plans, problem, x, y, inner)
        passes = {name: Pass(name, y[name], layer.parts()) for name, layer in layers.items()}
        loss = total(problem.outer_loss(x, y | rest | _weights(passes), outer))
    for each in passes.values():
        each.close()
    [result] = gradient(loss, x)
    spend(gradients=len(inner) + 1, products=len(inner))  # as `Unrolled` would
    with torch.no_grad():
        formed = {name: layer.formed(overwrite=True) for name, layer in layers.items()}
    return detached(y | rest | formed), result


def _descend(
    plans: Mapping[str, Plan], problem: Problem, x: Params, y: Params, inner: InnerSteps
) -> tuple[Params, dict[str, Layer]]:
    """Take the steps. Return the rest of y, and the layers as their last blocks leave them."""
    decay, T, is_compiled = inner.weight_decay, len(inner), inner.compiled is not None
    step: Any = partial(_step, problem, {name: y[name].detach() for name in plans}, decay)
    if is_compiled:
        step = compiled_step(step, tuple(plans), problem, inner)
    rest = leaves({name: value for name, value in y.items() if name not in plans})
    batches = [batch for batch, _ in inner]
    layers: dict[str, Layer] = {}
    for t, (batch, lr) in enumerate(zip(batches, inner.lrs, strict=True)):
        given = dict(rest)
        for name, plan in plans.items():
            # One compiled step serves all T only if their tensors are alike in shape and in kind.
            rows = plan.rows * min(plan.steps, T) if is_compiled else 0
            if t % plan.steps == 0:
                W = layers[name].formed() if t else y[name].detach()
                if is_compiled and plan.steps < T and not plan.on_data:
                    W.requires_grad_()
                block = batches[t : t + plan.steps]
                layers[name] = LayerOnData(W, decay, block) if plan.on_data else Layer(W, decay)
            given |= _keyed(name, layers[name].parts_for_step(rows))
        rest, found = _split(step(x, given, batch, lr))
        for name, layer in layers.items():
            if not layer.takes(found[name]["inputs"]):
                raise NeedsMatrix(name)
            layer.step(lr, **found[name])
    return rest, layers


def _step(
    problem: Problem,
    like: Params,
    decay: float,
    x: Params,
    given: Params,
    batch: Batch,
    lr: Any,
    create_graph: bool = True,
) -> Params:
    """Take one step on the rest of y, and return it with each layer's "inputs" and "slopes".

    `given` has the rest of y and the layers' parts. `like` has the shapes of their weights.
    """
    rest, parts = _split(given)
    passes = {name: Pass(name, like[name], each) for name, each in parts.items()}
    y = rest | _weights(passes)
    loss = total(problem.inner_loss(x, y, batch))  # which may update the buffers in y
    for each in passes.values():
        each.close()
    outputs = ({str(i): v for i, v in enumerate(each.outputs)} for each in passes.values())
    slope, *slopes = gradient(loss, trainable(rest), *outputs, create_graph=create_graph)
    results = {name: y[name] for name in rest} | stepped(trainable(rest), slope, lr, decay)
    for (name, each), D in zip(passes.items(), slopes, strict=True):
        found = {"inputs": each.joined(each.inputs), "slopes": each.joined(list(D.values()))}
        results |= _keyed(name, found)
    return results


def _weights(passes: Mapping[str, Pass]) -> Params:
    return {name: each.weight() for name, each in passes.items()}


def _keyed(name: str, tensors: Params) -> Params:
    """Return a layer's tensors under keys that can lie in one dictionary with y."""
    return {f"{FACTOR}{key}:{name}": value for key, value in tensors.items()}


def _split(joined: Params) -> tuple[Params, dict[str, Params]]:
    """Return the entries of y, and by layer those that `_keyed` has named."""
    rest: Params = {}
    layers: dict[str, Params] = {}
    for long_key, value in joined.items():
        if long_key.startswith(FACTOR):
            _, key, name = long_key.split(":", 2)
            layers.setdefault(name, {})[key] = value
        else:
            rest[long_key] = value
    return rest, layers
