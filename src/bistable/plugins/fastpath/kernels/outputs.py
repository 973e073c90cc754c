"""The kernel for the forward pass of a network's first one or two layers."""

from numpy import ndarray

from bistable.plugins.fastpath.kernels.activations import activate
from bistable.plugins.fastpath.kernels.arguments import GROUP, NONE, Gathered, Inputs, Model
from bistable.plugins.fastpath.kernels.first_layer import apply, gather
from bistable.plugins.fastpath.kernels.products import add_dots, fill


def outputs(
    result: ndarray, model: Model, inputs: Inputs, rows: ndarray, U: Gathered, hidden: ndarray
) -> None:
    """Write the model's outputs for these rows of `inputs` into `result`.

    The samples are taken in groups of `GROUP`, so the workspaces U and `hidden` hold one group.
    """
    first, (V, c), activation = model
    for start in range(0, len(rows), GROUP):
        logits = result[start : start + GROUP]
        H = logits if activation == NONE else hidden[: len(logits)]
        apply(H, U, first, gather(U, inputs, rows[start : start + GROUP]))
        if activation != NONE:
            activate(H, activation)
            fill(logits, c)
            add_dots(logits, H, V)
