"""A linear layer in factors: its steps, and its outputs while a loss is evaluated.

A plain SGD step changes a linear layer's weight by −η Dᵀ A. The rows of A are the layer's inputs,
and those of D are the gradients for its outputs. So after some steps, its outputs on inputs a are

    a W₀ᵀ − Σₛ ηₛ (a Aₛᵀ) Dₛ

Every tensor here has a leading axis of replicas.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.hooks import RemovableHandle

from bistable.core.params import Params
from bistable.data.batch import Batch
from bistable.data.matrices import stretch
from bistable.models.runners.factored_weight import FactoredWeight, NeedsMatrix


class Layer:
    """A layer during one block of steps. Its weight is keep · W + Dᵀ A, where D includes the −η.

    Args:
        W: The weight at the start of the block, shaped (replicas, width, features).
        decay: The weight decay.
    """

    def __init__(self, W: Tensor, decay: float = 0.0) -> None:
        replicas, width, features = W.shape
        self.W, self.decay, self.keep = W, decay, 1.0
        self.A = W.new_zeros(replicas, 0, features, requires_grad=True)
        self.D = W.new_zeros(replicas, 0, width, requires_grad=True)

    def takes(self, inputs: Tensor) -> bool:
        """Return whether a step's inputs were those that `parts_for_step` has assumed, if any."""
        return True

    def parts(self) -> Params:
        """Return the tensors from which a `Pass` computes the layer's outputs on any inputs."""
        parts = {"W": self.W, "A": self.A, "D": self.D}
        return parts | {"keep": self.W.new_full((1,), self.keep)} if self.decay else parts

    def parts_for_step(self, rows: int) -> Params:
        """Return the parts for the next step, with the factors padded to at least `rows` rows."""
        parts, missing = self.parts(), rows - self.A.shape[1]
        if missing > 0:
            parts |= {key: pad(parts[key], (0, 0, 0, missing)) for key in ("A", "D")}
        return parts

    def step(self, lr: float, inputs: Tensor, slopes: Tensor) -> None:
        """Multiply the weight by 1 − lr · decay, and subtract lr · slopesᵀ inputs."""
        if self.decay:
            self.keep *= 1 - lr * self.decay
            self.D = self.D * (1 - lr * self.decay)
        self.A, self.D = self._with_inputs(inputs), torch.cat([self.D, slopes * -lr], dim=1)

    def _with_inputs(self, inputs: Tensor) -> Tensor:
        return torch.cat([self.A, inputs], dim=1)

    def formed(self, overwrite: bool = False) -> Tensor:
        """Return the weight as a matrix, in the memory layout of W, or with `overwrite` in W."""
        add_product = Tensor.baddbmm_ if overwrite else Tensor.baddbmm
        if self.W.mT.is_contiguous():
            return add_product(self.W.mT, self.A.mT, self.D, beta=self.keep).mT
        return add_product(self.W, self.D.mT, self.A, beta=self.keep)


class LayerOnData(Layer):
    """A layer that is given the data themselves, such as the first one of an MLP.

    Its inputs U are known in advance from the block's `batches`, so one product serves all steps.
    """

    def __init__(self, W: Tensor, decay: float, batches: Sequence[Batch]) -> None:
        super().__init__(W, decay)
        U = torch.cat([batch.shared["inputs"].flatten(2) for batch in batches], dim=1)
        self.U, self.size = stretch(U, len(W)), len(batches[0])
        self._products = iter(torch.bmm(self.U, W.mT).split(self.size, dim=1))
        self._grams = iter(stretch(torch.bmm(U, U.mT), len(W)).split(self.size, dim=1))

    def parts_for_step(self, rows: int) -> Params:
        """Return the layer's outputs in the next step, which are all that its `Pass` needs."""
        gram = next(self._grams)[..., : self.D.shape[1]]
        return {"outputs": torch.baddbmm(next(self._products), gram, self.D, beta=self.keep)}

    def takes(self, inputs: Tensor) -> bool:
        done = self.A.shape[1]
        return inputs.equal(self.U[:, done : done + self.size])

    def _with_inputs(self, inputs: Tensor) -> Tensor:
        return self.U[:, : self.A.shape[1] + inputs.shape[1]]


class Pass:
    """Computes a layer's outputs while one loss is evaluated, and records its calls.

    Args:
        name: The weight's name in y.
        like: A tensor with the shape, dtype and device of the weight.
        parts: The result of the layer's `parts` or `parts_for_step`.
    """

    def __init__(self, name: str, like: Tensor, parts: Params) -> None:
        self.name, self.like, self.parts = name, like, parts
        #: The inputs and the outputs of each call.
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        #: The numbers of each replica's calls. None stands for all replicas at once.
        self._calls: dict[int | None, list[int]] = {}
        self._hooks: list[RemovableHandle] = []
        self._is_closed = False

    def weight(self) -> FactoredWeight:
        """Return what takes the weight's place in y."""
        return FactoredWeight.of(self.name, self.like, self._product)

    def _product(self, inputs: Tensor, replica: int | None) -> Tensor:
        if self._is_closed:  # the backward pass calls the layer again, as under `checkpoint`
            raise NeedsMatrix(self.name)
        parts = self.parts if replica is None else self._parts_by_replica[replica]
        if "outputs" in parts:
            outputs = parts["outputs"]
            if inputs.requires_grad or inputs.shape[1] != outputs.shape[1]:
                raise NeedsMatrix(self.name)
        else:
            outputs = torch.bmm(inputs, parts["W"].mT)
            if "keep" in parts:
                outputs = outputs * parts["keep"]
            outputs = torch.baddbmm(outputs, torch.bmm(inputs, parts["A"].mT), parts["D"])
        self._calls.setdefault(replica, []).append(len(self.inputs))
        self.inputs.append(inputs)
        self.outputs.append(outputs)
        self._hooks.append(outputs.register_hook(partial(_refuse, self.name)))
        return outputs

    @cached_property
    def _parts_by_replica(self) -> list[Params]:
        count = len(self.like)
        rows = {key: stretch(value, count).split(1) for key, value in self.parts.items()}
        return [{key: each[i] for key, each in rows.items()} for i in range(count)]

    def close(self) -> None:
        """End the recording once the loss is complete, and allow derivatives through the calls.

        Until then, such a derivative raises `NeedsMatrix`. It would be a part of the loss, as in a
        gradient penalty, and the loss's gradient for the weight would then be more than Dᵀ A.
        """
        self._is_closed = True
        for hook in self._hooks:
            hook.remove()

    def joined(self, of_calls: Sequence[Tensor]) -> Tensor:
        """Join a tensor of each call into one, shaped (replicas, rows of all calls, ...)."""
        if list(self._calls) == [None]:
            return of_calls[0] if len(of_calls) == 1 else torch.cat(list(of_calls), dim=1)
        if self._calls.keys() == set(range(len(self.like))):
            each = [
                torch.cat([of_calls[call] for call in self._calls[replica]], dim=1)
                for replica in range(len(self.like))
            ]
            if len({rows.shape for rows in each}) == 1:
                return torch.cat(each)
        raise NeedsMatrix(self.name)  # it was not called, or the replicas have used it differently


def _refuse(name: str, _: Tensor) -> None:
    raise NeedsMatrix(name)
