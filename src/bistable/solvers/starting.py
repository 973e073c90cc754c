"""Drawing a solver's starts and its noise, so that no replica sees the samples of another."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from bistable.core.errors import InputError
from bistable.core.params import Params, replicate
from bistable.core.randomness import torch_seeded
from bistable.solvers.steps import Stepping

Start = TypeVar("Start")


class Starting(Stepping):
    """The part of `Solver` that makes tensors for each replica, under the seed of its group."""

    #: Why the replicas would not be independent, if the problem's set-up has mixed them.
    _leak: str | None = None
    _start_reads_data = False
    unsaved: tuple[str, ...] = ("_leak", "_start_reads_data")

    def starts(self, start: Callable[[], Start], purpose: str = "start") -> list[Start]:
        """Call `start` once for each group, under that group's seed, and return the results.

        If `start` reads samples, it sees only those of its group. If it reads the set in which the
        copies differ, it is called for each replica instead, and sees that replica's samples.

        Args:
            start: Makes the tensors of one replica, without a leading axis.
            purpose: Names the stream of random numbers. Different purposes get independent seeds.
        """
        data, seeds = self.data, self.data.seeds(purpose)

        def start_of(replica: int) -> Start:
            seed = seeds[replica // data.copies]
            with torch_seeded(seed), data.as_replica(replica, mixed=self._of_earlier_release):
                return start()

        before = data.reads.copy()
        results = [start_of(replica) for replica in range(0, len(data), data.copies)]
        read = data.reads - before
        if read and purpose == "start":
            self._start_reads_data = True
        if data.perturbed in read and data.copies > 1:
            return [start_of(replica) for replica in range(len(data))]
        return results

    @contextmanager
    def _preparing(self, problem: object) -> Iterator[None]:
        """Watch which sets the problem reads in its set-up, which runs once for all replicas.

        Whatever the problem keeps of a set that differs between replicas would reach all of them.
        Validation rows would reach the folds that leave them out, and the repeats that are tested
        on them. With folds this raises InputError at once. Otherwise `train_dataloader` does.
        """
        data, before = self.data, self.data.reads.copy()
        yield
        read, name = data.reads - before, type(problem).__name__
        if "val" in read and data.folds:
            raise InputError(
                f"{name} reads validation samples before its start, so they would reach the "
                "copies that leave them out. Read them in `start`, and keep the result in x or y."
            )
        copies_differ = data.swap or data.neighbours
        if ("val" in read and data.repeats > 1) or (data.perturbed in read and copies_differ):
            samples = "validation" if "val" in read else "training"
            self._leak = (
                f"{name} reads {samples} samples before its start, once for all replicas, so one "
                "replica's samples would reach the others. Read them in `start`, and keep the "
                "result in its tensors; or set repeats=1 swap=false stability.neighbours=0, and "
                "sweep the seed."
            )

    def replicate(self, starts: list[Params]) -> Params:
        """Stack the starts along a leading axis of replicas, in the data's dtype and device.

        Args:
            starts: One start for each group or for each replica, as `starts` returns them.
        """
        pool = self.data.pool
        return replicate(starts, len(self.data) // len(starts), pool.dtype, pool.device)

    def random(self, draw: Callable[[], Params], purpose: str = "noise") -> Params:
        """Return random tensors for the current step. All copies in a group get the same ones.

        Args:
            draw: Makes the tensors of one replica with PyTorch's generator, without a leading axis.
            purpose: Names the stream of random numbers. A second call in the same step needs
                another purpose, or it gets the same numbers.
        """
        return self.replicate(self.starts(draw, f"{purpose} {self.k}"))
