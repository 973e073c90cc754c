"""The base of the solvers that train a problem's model under sample weights of their own."""

from typing import Any

from torch import Tensor

from bistable.core.errors import InputError
from bistable.core.params import Params
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.problems.base import Problem
from bistable.problems.classification import ClassifierProblem
from bistable.solvers.bilevel import BilevelSolver


class WeightedLoss(Problem):
    """The loss of another problem's model y, with a weight on each sample, as `descend` takes it.

    x has one of two entries. "of_batch" has a weight for each sample of the batch, and "of_set" one
    for each sample of the set that the batch is from. Without either, every weight is 1.
    """

    def __init__(self, problem: ClassifierProblem) -> None:
        self.classifier = problem.classifier

    def start(self, data: Replicas) -> tuple[Params, Params]:
        return {}, self.classifier.start()

    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        losses = self.classifier.loss(y, batch, train=True)
        if "of_set" in x:
            return x["of_set"].gather(1, batch.positions) * losses
        return x["of_batch"] * losses if "of_batch" in x else losses

    def outer_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        return self.classifier.loss(y, batch)


class WeightingSolver(BilevelSolver):
    """Trains the model y of a `ClassifierProblem`, and leaves the problem's x and g aside.

    It has the splits, the starts and the batches that any other solver has on that problem. A
    subclass steps y by `descend(self.weighted, weights, self.y, steps)`. It takes the arguments of
    `BilevelSolver`.
    """

    second_order = implicit = learns_x = False
    unsaved: tuple[str, ...] = ("weighted",)

    def __init__(self, problem: Problem, data: Replicas, **options: Any) -> None:
        refusal = InputError(
            f"{self.name} needs a ClassifierProblem whose y is the whole model, which "
            f"{type(problem).__name__} is not. Use problem=reweighting, or solver=tsgd."
        )
        if not isinstance(problem, ClassifierProblem):
            raise refusal
        super().__init__(problem, data, **options)
        if problem.parameters(self.x, self.y).keys() != self.y.keys():
            raise refusal
        self.weighted = WeightedLoss(problem)
