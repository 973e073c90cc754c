"""The interface through which measurements see a solver, whose class they cannot import."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from bistable.core.params import Params
from bistable.data.batch import Batch
from bistable.data.copy_kinds import Kind
from bistable.data.replicas import Replicas

Output = dict[str, Params]


class Subject(Protocol):
    """A solver that is being measured. `Solver` documents each of these members."""

    name: str
    data: Replicas
    k: int
    drawn: np.ndarray
    single_level: bool
    y_meets_val: bool
    ignores_val: bool
    learns_x: bool
    has_control: bool

    @property
    def perturbed_batch_size(self) -> int | None: ...
    def output(self) -> Output: ...
    def original(self) -> Output: ...
    def output_of(self, kind: Kind, number: int = 0) -> Output: ...
    def score(self, output: Output, batch: Batch) -> dict[str, Tensor]: ...
    def sample_weights(self, output: Output, batch: Batch) -> Tensor | None: ...
    def statements(self) -> Mapping[str, Any]: ...
