"""Training an ordinary PyTorch module from scratch on chosen samples."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor, nn

from bistable.core.randomness import torch_seeded
from bistable.core.settings import STRICT, Fraction
from bistable.core.signals import STOP
from bistable.data.cuda import upload
from bistable.data.pool import Pool
from bistable.models.batch_norm import remove_synchronization
from bistable.plugins.cleaning.known import Known

# With `epochs=None`, a fit takes this many epochs, but within these numbers of steps.
DEFAULT_EPOCHS, FEWEST_STEPS, MOST_STEPS = 15, 300, 6000
# The step sizes that `lr=None` tries, in order.
RATES = (0.005, 0.015, 0.05, 0.15, 0.5)
# A step size is preferred to the one before only if it lowers the loss by more than this.
MIN_GAIN = 0.002
# Samples predicted at a time.
CHUNK = 1024


@dataclass(frozen=True, config=STRICT, kw_only=True)
class Refit:
    """Trains a model by Adam, with a step size that falls linearly to zero.

    Its fields are the keys `clean.refit.*`, which conf/experiment/clean.yaml describes.
    `fewest_steps` and `most_steps` limit the steps that the epochs give.
    """

    lr: PositiveFloat | None
    label_smoothing: Fraction
    batch_size: PositiveInt
    epochs: PositiveInt | None
    fewest_steps: PositiveInt | None = None
    most_steps: PositiveInt | None = None

    def steps(self, samples: int, batch_size: int) -> int:
        """Return the number of steps. Epochs that are asked for have no limits by default."""
        fewest, most = (1, sys.maxsize) if self.epochs else (FEWEST_STEPS, MOST_STEPS)
        wanted = (self.epochs or DEFAULT_EPOCHS) * samples // batch_size
        return min(max(wanted, self.fewest_steps or fewest), self.most_steps or most)

    def tuned(self, build: Callable[[], nn.Module], pool: Pool, known: Known, seed: int) -> Self:
        """Return these settings with an `lr`: the first of the `RATES` that the next does not beat.

        A step size that suits a wide network leaves a small one far from its optimum. Step sizes
        are compared on a held-out third of the samples, since the training loss would reward
        learning wrong labels. An `lr` that is already set is kept.
        """
        held = known.folds(np.ones(len(known), dtype=bool))[0]
        if self.lr is not None or held.all():
            return self
        best, least = self, math.inf
        for candidate in (replace(self, lr=lr) for lr in RATES):
            module = candidate.train(build, pool, known[~held], seed)
            logs = log_probabilities(module, pool, known.rows[held])
            loss = -logs[np.arange(len(logs)), known.labels[held]].mean()
            if not loss < least - MIN_GAIN:
                break
            best, least = candidate, loss
        return best

    def train(
        self, build: Callable[[], nn.Module], pool: Pool, known: Known, seed: int
    ) -> nn.Module:
        """Return a new module from `build`, trained on the `known` samples, in evaluation mode."""
        rows, labels, lr = known.rows, known.labels, self.lr or RATES[0]
        size = min(self.batch_size, len(rows))
        steps = self.steps(len(rows), size)
        rng, epochs = np.random.default_rng(seed), math.ceil(steps * size / len(rows))
        order = np.concatenate([rng.permutation(len(rows)) for _ in range(epochs)])
        targets = torch.from_numpy(labels).long()
        loss = nn.CrossEntropyLoss(label_smoothing=self.label_smoothing)
        with torch_seeded(seed), torch_seeded(seed, pool.device):
            module = build().to(pool.device, pool.dtype).train()
            remove_synchronization(module)  # no other process takes part
            optimizer = torch.optim.Adam(module.parameters(), fused=True)
            for step, batch in enumerate(order[: steps * size].reshape(steps, size)):
                optimizer.param_groups[0]["lr"] = lr * (1 - step / steps)
                optimizer.zero_grad()
                logits = module(pool.gather(rows[batch]))
                loss(logits, upload(targets[batch], pool.device)).backward()
                optimizer.step()
                STOP.check()
        return module.eval()


@torch.no_grad()
def log_probabilities(module: nn.Module, pool: Pool, rows: np.ndarray) -> np.ndarray:
    """Return the module's log-probabilities for these `rows`, shaped (rows, classes)."""
    pieces: list[Tensor] = [
        module(pool.gather(rows[start : start + CHUNK])) for start in range(0, len(rows), CHUNK)
    ]
    return torch.cat(pieces).log_softmax(dim=1).cpu().numpy()
