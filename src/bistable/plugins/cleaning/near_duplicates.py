"""Find the samples that repeat another, exactly or nearly, and so would vouch for its label."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from bistable.core.signals import STOP
from bistable.data.pool import Pool
from bistable.plugins.cleaning.known import Known
from bistable.plugins.cleaning.ridge import CHUNK

# Samples that are looked at around each. Up to half of them may be near copies.
NEIGHBOURS = 48
# A near copy is at most this part as far away as the nearest sample that is none.
NEAR = 0.6
# Where inputs have a mean square norm of 1, any shorter distance is mere rounding.
ROUNDING = 1e-3
# The most samples that are compared with each other.
BLOCK = 4096
# If the labels differ within a larger share of the groups, each was given on its own.
DISAGREEING = 0.25


def with_copies(known: Known, pool: Pool, inputs: Tensor) -> Known:
    """`known` with the `origin` of each sample. `inputs` are its linear features."""
    chunks = (known.rows[start : start + CHUNK] for start in range(0, len(known), CHUNK))
    hashes = [hash(row.tobytes()) for rows in chunks for row in pool.gather(rows).cpu().numpy()]
    equal, _ = pd.factorize(np.array(hashes))
    distinct = np.unique(equal, return_index=True)[1]
    firsts = [_copied(groups, known) for groups in (equal, _near(inputs[distinct])[equal])]
    everyone = np.tile(np.arange(len(known)), len(firsts))
    known = replace(known, origin=_joined(len(known), everyone, np.concatenate(firsts)))
    if known.document is None:
        return known
    # Copies tie their documents together, unless a stock phrase would so leave few to hold out.
    tied = _joined(len(known), everyone, np.concatenate([known.originals, known.units]))
    if np.bincount(tied).max() > len(known) / 5:
        return known
    return replace(known, document=tied)


def _copied(groups: np.ndarray, known: Known) -> np.ndarray:
    """For each sample the first of its group if that consists of copies, and otherwise itself.

    Samples also meet by chance, as where all columns are categories, and then their labels are
    the best evidence there is. That shows in training labels which differ, within the group or
    within many groups, or in a group that holds most of its class.
    """
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    given, labels = groups[~known.trusted], known.labels[~known.trusted]
    which, label = np.unique([given, labels], axis=1)
    sizes = np.bincount(given, minlength=len(first))
    disagree = np.bincount(which, minlength=len(first)) > 1
    copied = ~disagree & (disagree.sum() <= DISAGREEING * (sizes > 1).sum())
    copied[which[2 * sizes[which] > np.bincount(labels)[label].clip(min=2)]] = False
    return np.where(copied[groups], first[groups], np.arange(len(known)))


def _near(inputs: Tensor) -> np.ndarray:
    """Groups of samples that lie far closer to each other than to any other.

    The gap around a group must also exceed the whole spread of the neighbours beyond it, since
    with few features wide gaps come by chance.
    """
    if len(inputs) < NEIGHBOURS:
        return np.arange(len(inputs))
    links = []
    for block in _blocks(inputs, torch.arange(len(inputs))):
        STOP.check()
        distances = torch.cdist(inputs[block], inputs[block]).fill_diagonal_(math.inf)
        distances, nearest = distances.clamp_(min=ROUNDING).topk(NEIGHBOURS - 1, largest=False)
        inside, outside = distances[:, : NEIGHBOURS // 2], distances[:, 1 : NEIGHBOURS // 2 + 1]
        gaps = inside / outside < (outside / distances[:, -1:]).clamp(max=NEAR)
        row, place = torch.where(gaps.flip(1).cumsum(dim=1).flip(1) > 0)
        links.append(block[torch.stack([row, nearest[row, place]])])
    return _joined(len(inputs), *torch.cat(links, dim=1).numpy())


def _blocks(inputs: Tensor, rows: Tensor) -> Iterator[Tensor]:
    """Halves of halves of the `rows`, cut across a long axis so that few neighbours are parted."""
    if len(rows) <= BLOCK:
        yield rows
        return
    some = inputs[rows[:: len(rows) // 500]]
    axis = torch.linalg.svd(some - some.mean(dim=0), full_matrices=False).Vh[0]
    for half in rows[(inputs[rows] @ axis).argsort(stable=True)].chunk(2):
        yield from _blocks(inputs, half)


def _joined(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number for each sample, which those share that these links connect."""
    links = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return np.asarray(connected_components(links, directed=False)[1])
