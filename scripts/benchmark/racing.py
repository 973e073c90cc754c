"""Time contenders side by side, and lay the results out."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from bistable.core.memory import PeakMemory
from bistable.plugins.fastpath.kernels.threads import cached_workspaces


@dataclass
class Contender:
    """`step(k)` draws the batches of outer step k, and returns the first replica's gradient."""

    step: Callable[[int], Tensor]
    exact: bool = True
    replicas: int = 1
    outside_torch: Callable[[], int] = lambda: 0
    seconds: list[float] = field(default_factory=list)

    @property
    def ms(self) -> float:
        return 1e3 * statistics.median(self.seconds) / self.replicas

    @property
    def megabytes(self) -> float:
        cached_workspaces.cache_clear()  # so that the workspaces are allocated anew, and counted
        with PeakMemory() as memory:
            self.step(0)
        return (memory.peak + self.outside_torch()) / 1e6 / self.replicas


def race(field: dict[str, Contender], rounds: int) -> None:
    """The contenders take turns, so that a slow moment of the machine hits all alike.

    The first one is the baseline, whose gradient the exact ones must give.
    """
    gradients = {name: contender.step(0) for name, contender in field.items()}
    baseline = next(iter(gradients.values()))
    for name, gradient in gradients.items():
        error = (gradient - baseline).norm() / baseline.norm()
        if field[name].exact and not error < 1e-4:
            raise SystemExit(f"{name} is off by {error:.1e} from the baseline's hypergradient.")
    for k in range(rounds):
        for contender in field.values():
            began = time.perf_counter()
            while (start := time.perf_counter()) < began + 0.15:
                contender.step(k + 1)
                contender.seconds.append(time.perf_counter() - start)


def table(title: str, columns: dict[str, dict[str, str]]) -> None:
    rows = [[title, *columns], ["---"] + ["---:"] * len(columns)]
    names = next(iter(columns.values()))
    rows += [[name, *(column[name] for column in columns.values())] for name in names]
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n", end="\n\n")
