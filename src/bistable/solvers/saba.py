"""SABA: Dagréou, Ablin, Vaiter and Moreau (2022), Algorithm 1 with SAGA's directions."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bistable.core.errors import InputError
from bistable.core.params import Params, added, scaled, trainable
from bistable.data.batch import Batch
from bistable.solvers.soba import SOBA


class SABA(SOBA):
    """SOBA with SAGA's variance reduction, on fixed batches.

    A table holds each derivative's last value on each batch, and is used to cancel that batch's
    noise. It takes the arguments of `SOBA`.

    Time: as SOBA. Memory: one x and two y for each training batch, and one x and one y for each
    validation batch.
    """

    fixed_batches = True
    to_save_memory = "raise inner.batch_size and outer.batch_size, or use solver=soba"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        levels = {"train": self.inner, "val": self.outer}
        sizes = {name: self.data.size(name) for name in levels}
        self.sizes = {s: min(levels[s].batch_size or n, n) for s, n in sizes.items()}
        train_batches, val_batches = (math.ceil(sizes[name] / self.sizes[name]) for name in levels)
        if sizes["train"] % self.sizes["train"] and not self._g_has_a_value_per_sample():
            raise InputError(
                "SABA fills its last batch, and leaves the filling out sample by sample, which "
                "this inner loss does not allow. Choose an inner.batch_size that divides "
                f"{sizes['train']}."
            )
        x, y = self.x, self.v
        # Each derivative has a table, with a row for each batch that is shaped like x or like y.
        terms = {"g_y": (train_batches, y), "Hv": (train_batches, y), "Jv": (train_batches, x)}
        terms |= {"f_x": (val_batches, x), "f_y": (val_batches, y)}
        size = sum(rows * v.nbytes for rows, like in terms.values() for v in like.values())
        self.require_memory(size, "SABA's tables")
        self.means = {term: scaled(like, 0.0) for term, (_, like) in terms.items()}
        self.tables = {
            term: {name: v.new_zeros(rows, *v.shape) for name, v in like.items()}
            for term, (rows, like) in terms.items()
        }

    def _g_has_a_value_per_sample(self) -> bool:
        batches = (self.data.draw("train", size, range(1)) for size in (2, 3))
        losses = (self.problem.inner_loss(self.x, dict(self.y), batch) for batch in batches)
        return [loss.shape[1:] for loss in losses] == [(2,), (3,)]

    def training_step(self, k: int) -> None:
        (zeta, weights, i), alpha = self.fixed_batch("train", k), self.inner.step_size(k + 1)
        g_y, Hv, Jv = self.g.products(self.x, self.y, self.v, zeta, weights)
        g_y, Hv, Jv = self.reduced("train", i, g_y=g_y, Hv=Hv, Jv=Jv)
        xi, weights, j = self.fixed_batch("val", k)
        f_x, f_y = self.f.gradient(self.x, self.y, xi, weights)
        f_x, f_y = self.reduced("val", j, f_x=f_x, f_y=f_y)

        self.y |= added(trainable(self.y), g_y, -alpha)
        self.v = added(self.v, added(Hv, f_y), -alpha)
        self.step_along(added(Jv, f_x), self.outer.step_size(k + 1))

    def fixed_batch(self, name: str, k: int) -> tuple[Batch, Tensor, Tensor]:
        """Draw one of the fixed batches of the set `name` for step k, in proportion to its size.

        Return the batch, its samples' weights (replicas, samples), and its number (replicas,). The
        last batch is padded to the full size, and its padding has the weight 0.
        """
        n, size = self.data.size(name), self.sizes[name]
        number = self.data.positions(name, 1, range(k, k + 1)) // size
        places = number * size + np.arange(size)
        batch = self.data.take(name, np.minimum(places, n - 1), k * size)
        first = batch.positions[:, :1]
        real = (first + torch.arange(size, device=first.device) < n).to(self.data.pool.dtype)
        return batch, real / real.mean(dim=1, keepdim=True), first[:, 0] // size

    def reduced(self, name: str, b: Tensor, **terms: Params) -> list[Params]:
        """Return SAGA's direction q_b − M_b + m for each term q, and update the tables.

        q_b is the term's value on batch b of the set `name`, M_b its last value there, and m the
        mean of the table. Afterwards m += (|b|/n)(q_b − M_b), and M_b = q_b.
        """
        n, size = self.data.size(name), self.sizes[name]
        fraction = (n - b * size).clamp(max=size).to(self.data.pool.dtype) / n
        row, directions = (b, torch.arange(len(b), device=b.device)), []
        for term, q in terms.items():
            change = {key: q[key] - table[row] for key, table in self.tables[term].items()}
            directions.append(added(self.means[term], change))
            self.means[term] = added(self.means[term], change, fraction)
            for key, table in self.tables[term].items():
                table[row] = q[key]
        return directions
