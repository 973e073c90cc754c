"""The order of the copies within a group of replicas: original, twin, neighbours and so on."""

from typing import Literal

from torch import Tensor

Kind = Literal["original", "twin", "neighbours", "folds", "control"]


class Copies:
    """The index range of each kind of copy within a group. No other code knows their order.

    Args:
        swap: Whether there is a twin.
        neighbours: The number of neighbours.
        folds: The number of folds.
        control: Whether there is a control.
    """

    def __init__(self, swap: bool, neighbours: int, folds: int, control: bool = False) -> None:
        counts: dict[Kind, int] = {"original": 1, "twin": int(swap), "neighbours": neighbours}
        counts |= {"folds": folds, "control": int(control)}
        self.count, self._slices = 0, dict[Kind, slice]()
        for kind, count in counts.items():
            self._slices[kind] = slice(self.count, self.count + count)
            self.count += count

    def __getitem__(self, kind: Kind) -> slice:
        return self._slices[kind]

    def of(self, kind: Kind, values: Tensor) -> Tensor:
        """Select the copies of one kind from `values`, which is shaped (replicas, ...).

        The result is a view, shaped (groups, copies of that kind, ...).
        """
        return values.unflatten(0, (-1, self.count))[:, self[kind]]
