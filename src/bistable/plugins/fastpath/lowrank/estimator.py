"""The estimator, and which of its two versions runs. docs/methods.md has the equations."""

from pydantic import PositiveInt, validate_call

from bistable.core.counts import spend
from bistable.core.errors import InputError
from bistable.core.params import Params
from bistable.data.batch import Batch, Drawn
from bistable.hypergradients.base import Hypergradient, InnerSteps
from bistable.models.runners.stacked import StackedMLP
from bistable.plugins.fastpath.arrays import KERNEL_DTYPES
from bistable.plugins.fastpath.lowrank import batched, compiled
from bistable.problems.base import Problem
from bistable.problems.reweighting import Reweighting

# On large batches, the PyTorch version beats the kernel if there are many classes, or many dense
# features.
LARGE_BATCH, MANY_CLASSES, MANY_FEATURES = 64, 64, 128


class LowRank(Hypergradient):
    """The value of `Unrolled`, for reweighting with a linear or a one-hidden-layer model.

    An SGD step changes the first layer W by a matrix of rank B, and so does a step of its
    adjoint. A compiled kernel takes these steps over the features that the batch uses. The
    PyTorch version reads both matrices through the Gram matrix of a block of steps.

    Time: at most four products of the size of U W. Memory: O(T · B · (width + block_rows)), and
    no copy of W per step.

    Args:
        block_rows: The most samples in a block of steps. Only the PyTorch version has blocks, so
            a number selects that version. The Gram matrix grows with its square. With None, any
            blocks have as many samples as the first layer is wide, but between 32 and 256.
    """

    name = "lowrank"
    supports_sharding = False
    precompiled = True
    computed_by = "the exact fast path"

    @validate_call
    def __init__(self, block_rows: PositiveInt | None = None) -> None:
        self.block_rows = block_rows

    @staticmethod
    def applies_to(problem: Problem) -> bool:
        """Return whether a prepared problem is exactly `Reweighting`, with a suitable model."""
        if type(problem) is not Reweighting or not problem.classifier.classifies:
            return False
        network = problem.classifier.network.engine
        return isinstance(network, StackedMLP) and len(network.layers) <= 2

    def suited_to(self, problem: Problem) -> Hypergradient:
        if not self.applies_to(problem):
            raise InputError(
                "hypergradient=lowrank is for reweighting classes with model=linear, or model=mlp "
                "with one hidden layer and no dropout, batch_norm or shift. Use hypergradient=auto."
            )
        return self

    def under_moments(self) -> Hypergradient:
        raise InputError(
            "hypergradient=lowrank is for plain inner steps, without inner.momentum, inner.clip or "
            "inner.optimizer=adam or adamw. Use hypergradient=auto."
        )

    def takes_kernel(self, network: StackedMLP, inner: InnerSteps, outer: Batch) -> bool:
        """Return whether to use the compiled kernel, and not the PyTorch version.

        The two round differently, so the choice never depends on the number of replicas or threads.
        """
        if not (isinstance(inner.batch, Drawn) and isinstance(outer, Drawn)):
            return False
        suits_kernel = outer.pool.on_cpu and outer.pool.dtype in KERNEL_DTYPES
        if self.block_rows is not None or not suits_kernel:
            return False
        if len(inner.batch) + len(outer) < LARGE_BATCH * (
            len(inner) + 1
        ):  # the mean batch is small
            return True
        features, *_, classes = network.widths
        return classes < MANY_CLASSES and (features < MANY_FEATURES or outer.pool.sparse)

    def __call__(
        self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch
    ) -> tuple[Params, Params]:
        assert isinstance(problem, Reweighting) and inner.moments is None
        network, logits = problem.classifier.network.engine, x["logits"].detach()
        assert isinstance(network, StackedMLP)
        spend(gradients=len(inner) + 1, products=len(inner))  # as `Unrolled` would
        if self.takes_kernel(network, inner, outer):
            y, gradient = compiled.hypergradient(network, logits, y, inner, outer)
        else:
            y, gradient = batched.hypergradient(network, logits, y, inner, outer, self.block_rows)
        return y, {"logits": gradient}
