"""Giving batch normalization the statistics of a whole batch, of which a process has only a part.

Each process takes the mean and the variance of its own samples. One all-reduce hands these to all
processes, and each combines them. Pooling variances, and not sums of squares, loses no digits to a
large mean.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import cycle
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from bistable.distributed.sharding import Sharding, copy_to_ranks, sum_over_ranks


class UnsplittableNormalization(Exception):
    """Raised if the rows of a batch normalization's input cannot be assigned to single samples."""


class Statistics(NamedTuple):
    """Each channel's biased variance and mean, shaped (1, channels, 1, ...), of `size` numbers."""

    variance: Tensor
    mean: Tensor
    size: int


#: Returns the statistics by which to normalize an input of the shape (rows, channels, ...).
Source = Callable[[Tensor], Statistics]
#: The shape of a batch normalization's input for one sample. It is None if the statistics do not
#: run over the samples, as when a layer standardizes its weights.
SampleShape = tuple[int, ...] | None

_source: ContextVar[Source | None] = ContextVar("statistics", default=None)


@contextmanager
def statistics_from(source: Source | None) -> Iterator[None]:
    """Take batch statistics from `source` inside the block. With None, they are the input's own."""
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)


def is_batch_split() -> bool:
    """Return whether batch normalization must now get its statistics from `batch_statistics`."""
    return _source.get() is not None


def batch_statistics(input: Tensor) -> Statistics:
    """Return the statistics of the whole batch, of which `input` is all or this process's part."""
    return (_source.get() or _statistics_of)(input)


def _statistics_of(input: Tensor) -> Statistics:
    variance, mean = torch.var_mean(input, [0, *range(2, input.ndim)], correction=0, keepdim=True)
    return Statistics(variance, mean, input.numel() // mean.numel())


def unit_statistics(input: Tensor) -> Statistics:
    """Return a mean of 0 and a variance of 1, for a pass of which only the shapes matter."""
    ones = input.new_ones(1, input.shape[1], *[1] * (input.ndim - 2))
    return Statistics(ones, torch.zeros_like(ones), size=2)


class PooledStatistics:
    """A source that combines the statistics of all processes, by one all-reduce for each call.

    Args:
        shapes: An entry for each batch normalization of one forward pass, from `sample_shapes`.
        counts: For each rank, how many samples of its part no lower rank has. They end the part,
            and every part is as long as that of rank 0.
        sharding: How this process takes part.
    """

    def __init__(
        self, shapes: Sequence[SampleShape], counts: Sequence[int], sharding: Sharding
    ) -> None:
        self.shapes = cycle(shapes)  # one round for each forward pass
        self.counts, self.sharding = counts, sharding

    def __call__(self, input: Tensor) -> Statistics:
        if (shape := next(self.shapes)) is None:
            return _statistics_of(input)
        rows, rank, total = shape[0], self.sharding.rank, sum(self.counts)
        if input.shape != (rows * self.counts[0], *shape[1:]):
            raise UnsplittableNormalization
        # A rank with no sample of its own takes one, and gets no weight. So all build one graph.
        own_samples = max(self.counts[rank], 1)
        own = _statistics_of(input[-rows * own_samples :])

        # Each rank fills its own row of a table, so the sum over ranks is the whole table.
        padding = [0, 0] * input.ndim + [0, 0, rank, len(self.counts) - rank - 1]
        table = pad(torch.stack([own.variance, own.mean])[None], padding)
        [table] = copy_to_ranks(sum_over_ranks([table], self.sharding), self.sharding)
        variances, means = table.unbind(dim=1)

        weights = torch.tensor([n / total for n in self.counts], dtype=input.dtype)
        weights = weights.to(input.device).view(-1, *[1] * input.ndim)
        mean = (weights * means).sum(dim=0)
        variance = (weights * (variances + (means - mean).square())).sum(dim=0)
        return Statistics(variance, mean, own.size // own_samples * total)


class RecordInputs:
    """A source that returns each input's own statistics, and lists the inputs in `inputs`."""

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []

    def __call__(self, input: Tensor) -> Statistics:
        self.inputs.append(input.clone())
        return _statistics_of(input)


class ReplayStatistics:
    """A source that gives a part the statistics of a recorded batch, to test a module alone.

    Args:
        inputs: Each call's input on the whole batch, from `RecordInputs`.
        shapes: Each call's entry from `sample_shapes`.
        part: The samples of that batch on which the module now runs.
        is_close: Returns whether two tensors are equal but for rounding.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        shapes: Sequence[SampleShape],
        part: range,
        is_close: Callable[[Tensor, Tensor], bool],
    ) -> None:
        self.calls = zip(inputs, shapes, strict=False)
        self.part, self.is_close = part, is_close
        #: Whether every input so far held the part's own rows of the whole batch's input.
        self.rows_match = True

    def __call__(self, input: Tensor) -> Statistics:
        whole, shape = next(self.calls, (input, None))
        # Forward mode is off inside an autograd.Function, whose own backward pass would not know
        # of the other processes. It gets the part's statistics, and so fails the test.
        in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        if shape is None or in_function or whole.shape[1:] != input.shape[1:]:
            return _statistics_of(input)
        expected = whole[shape[0] * self.part.start : shape[0] * self.part.stop]
        if not self.is_close(input, expected):
            self.rows_match = False
        elif 0 not in input.stride():  # an expanded tensor cannot be written to
            # Dividing by the deviation of so few samples would amplify rounding from layer to
            # layer, until it looked like mixing.
            input.copy_(expected)
        return _statistics_of(whole)


def sample_shapes(on_two: list[Tensor], on_more: list[Tensor]) -> list[SampleShape]:
    """Return each call's shape for one sample, given the inputs on two samples and on more."""
    shapes: list[SampleShape] = []
    for small, large in zip(on_two, on_more, strict=False):
        runs_over_samples = small[:, 0].numel() != large[:, 0].numel()
        shapes.append((len(small) // 2, *small.shape[1:]) if runs_over_samples else None)
    return shapes
