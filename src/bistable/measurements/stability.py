"""How far a neighbour, trained with one sample replaced, ends up from its original."""

import numpy as np
import torch
from torch import Tensor

from bistable.core.params import trainable
from bistable.data.batch import Batch
from bistable.measurements.subject import Subject

# Uniform stability is probed on this many test samples, beside the two that were exchanged.
PROBES = 200


def stability(solver: Subject) -> dict[str, Tensor]:
    """Return the estimates of stability, each shaped (groups,).

    Let A(D) be the original's output, A(D⁽ⁱ⁾) that of the neighbour in which sample zᵢ is replaced,
    and dᵢ = ‖A(D) − A(D⁽ⁱ⁾)‖. With means over a group's neighbours,

        beta_l1         = mean dᵢ
        beta_l2_sq      = mean dᵢ²
        replace_one_gap = mean f(A(D⁽ⁱ⁾); zᵢ) − f(A(D); zᵢ)

    Until a neighbour draws its new sample, it does the same computation as its original. Vectorised
    kernels may still round the two differently, so such a neighbour counts as exactly 0.
    """
    return _Neighbours(solver).columns()


class _Neighbours:
    """Compares a solver's neighbours with their originals."""

    def __init__(self, solver: Subject) -> None:
        self.solver, self.data = solver, solver.data

    def columns(self) -> dict[str, Tensor]:
        solver = self.solver
        has_parted = torch.from_numpy(solver.drawn & self._is_edited())
        squares = {
            part: self._squared_distances(part).where(has_parted, 0) for part in solver.output()
        }
        square = torch.stack(list(squares.values())).sum(dim=0)
        replaced = self._loss_change(self.data.perturbed, self.data.edited).where(has_parted, 0)
        columns = {"beta_l1": square.sqrt(), "beta_l2_sq": square, "replace_one_gap": replaced}
        if len(squares) > 1:
            columns |= {f"beta_l2_sq_{part}": value for part, value in squares.items()}
        # A maximum over one order of batches alone would be biased upward.
        if solver.single_level and (self.data.orders > 1 or solver.perturbed_batch_size is None):
            columns["uniform_stability"] = self._uniform_stability(replaced, has_parted)
        return {name: values.mean(dim=1) for name, values in columns.items()}

    def _is_edited(self) -> np.ndarray:
        """Return whether each neighbour's new sample differs from the one that it replaces."""
        old = self.data.look_up(self.data.perturbed, self.data.edited)
        new = self.data.look_up("spare")
        differ = [(old[name] != new[name])[..., None] for name in old.shared if name != "positions"]
        return torch.cat([each.flatten(2) for each in differ], dim=2).any(dim=2).cpu().numpy()

    def _squared_distances(self, part: str) -> Tensor:
        """Return dᵢ² within one `part` of the output, such as x, shaped (groups, neighbours)."""
        total = torch.zeros(self.data.edited.shape, dtype=torch.float64)
        for value in trainable(self.solver.output()[part]).values():
            difference = self._minus_original(value).square_()
            total += difference.reshape(*total.shape, -1).sum(dim=2).cpu()
        return total

    def _minus_original(self, values: Tensor) -> Tensor:
        return self.data.kinds.of("neighbours", values) - self.data.kinds.of("original", values)

    def _loss(self, batch: Batch) -> Tensor:
        return self.solver.score(self.solver.output(), batch)["loss"].cpu().double()

    def _loss_change(self, name: str, positions: np.ndarray) -> Tensor:
        """Return ℓ(A(D⁽ⁱ⁾); z) − ℓ(A(D); z), shaped (groups, neighbours).

        Each neighbour has its own sample z, which `positions` picks from the set `name`.
        """
        data = self.data
        by_copy = np.zeros((len(data.groups), data.copies), int)
        by_copy[:, data.kinds["neighbours"]] = positions
        losses = self._loss(data.look_up(name, by_copy.reshape(-1, 1), data.copies))
        original = self.solver.score(self.solver.original(), data.look_up(name, positions))["loss"]
        return data.kinds.of("neighbours", losses[:, 0]) - original.cpu()

    def _uniform_stability(self, replaced: Tensor, has_parted: Tensor) -> Tensor:
        """Return sup_z E_A[ℓ(A(S⁽ⁱ⁾); z) − ℓ(A(S); z)], shaped (groups, neighbours).

        The expectation is the mean over orders, and the supremum is the maximum over the two
        exchanged samples and some test samples.
        """
        data = self.data
        fresh = self._loss_change("spare", data.positions("spare", None, range(1)))
        tests = self._minus_original(self._loss(data.look_up("test", copies=data.copies)[:PROBES]))
        changes = torch.cat([replaced[..., None], fresh[..., None], tests], dim=2)
        by_order = changes.where(has_parted[..., None], 0).unflatten(0, (data.repeats, data.orders))
        return by_order.mean(dim=1).amax(dim=2).repeat_interleave(data.orders, dim=0)
