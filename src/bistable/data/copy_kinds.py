"""The copies of a group, by name."""

from typing import Literal

from torch import Tensor

Kind = Literal["original", "twin", "neighbours", "folds", "control"]


class Copies:
    """Where each kind of copy lies among those of a group. Nothing else knows their order."""

    def __init__(self, swap: bool, neighbours: int, folds: int, control: bool = False) -> None:
        counts: dict[Kind, int] = {"original": 1, "twin": int(swap), "neighbours": neighbours}
        counts |= {"folds": folds, "control": int(control)}
        self.count, self._places = 0, dict[Kind, slice]()
        for kind, count in counts.items():
            self._places[kind] = slice(self.count, self.count + count)
            self.count += count

    def __getitem__(self, kind: Kind) -> slice:
        return self._places[kind]

    def of(self, kind: Kind, values: Tensor) -> Tensor:
        """Those of one kind among (replicas, ...), as a view (groups, copies of that kind, ...)."""
        return values.unflatten(0, (-1, self.count))[:, self[kind]]
