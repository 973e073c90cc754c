"""Finding exact and near duplicates, which would otherwise vouch for each other's labels."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from bistable.core.signals import STOP
from bistable.data.pool import Pool
from bistable.plugins.cleaning.known import Known
from bistable.plugins.cleaning.ridge import CHUNK

# The number of nearest samples that are examined. Up to half of them may be near duplicates.
NEAREST = 48
# A near duplicate's distance is at most this fraction of that of the nearest other sample.
NEAR = 0.6
# Where inputs have a mean square norm of 1, any shorter distance is mere rounding.
ROUNDING = 1e-3
# The most samples that are compared with each other.
BLOCK = 4096
# If labels differ within more than this fraction of the groups, the rows were labelled one by one.
DISAGREEING = 0.25


def with_duplicates(known: Known, pool: Pool, inputs: Tensor) -> Known:
    """Return `known` with the same `origin` for duplicates. `inputs` are its linear features."""
    chunks = (known.rows[start : start + CHUNK] for start in range(0, len(known), CHUNK))
    hashes = [hash(row.tobytes()) for rows in chunks for row in pool.gather(rows).cpu().numpy()]
    equal, _ = pd.factorize(np.array(hashes))
    distinct = np.unique(equal, return_index=True)[1]
    near = _near_groups(inputs[distinct])[equal]
    firsts = [_first_duplicates(groups, known) for groups in (equal, near)]
    everyone = np.tile(np.arange(len(known)), len(firsts))
    known = replace(known, origin=_components(len(known), everyone, np.concatenate(firsts)))
    if known.document is None:
        return known
    return replace(known, document=_merged_documents(known))


def _merged_documents(known: Known) -> np.ndarray:
    """Return a document number for each sample, after merging those that share a duplicate.

    A stock phrase could merge most documents, and leave too few to hold out. So the rarest
    duplicates go first, and one is passed over if its documents hold over a fifth of the samples.
    """
    merged = DisjointSet(range(len(known)))
    for sample, first in enumerate(known.units.tolist()):
        merged.merge(first, sample)
    groups = pd.Series(known.origin).groupby(known.origin).indices.values()
    for group in sorted((group.tolist() for group in groups if len(group) > 1), key=len):
        documents = {merged[sample] for sample in group}
        if sum(map(merged.subset_size, documents)) <= len(known) / 5:
            for document in documents:
                merged.merge(group[0], document)
    return np.array([merged[sample] for sample in range(len(known))])


def _first_duplicates(groups: np.ndarray, known: Known) -> np.ndarray:
    """Return for each sample the first of its group if that holds duplicates, or else itself.

    Samples can also be equal by chance, as where all columns are categories. Their labels are then
    the best evidence there is. The signs of that are training labels that differ within the group
    or within many groups, or a group that holds most of its class.
    """
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    given, labels = groups[~known.trusted], known.labels[~known.trusted]
    which, label = np.unique([given, labels], axis=1)
    sizes = np.bincount(given, minlength=len(first))
    disagree = np.bincount(which, minlength=len(first)) > 1
    is_duplicate = ~disagree & (disagree.sum() <= DISAGREEING * (sizes > 1).sum())
    is_duplicate[which[2 * sizes[which] > np.bincount(labels)[label].clip(min=2)]] = False
    return np.where(is_duplicate[groups], first[groups], np.arange(len(known)))


def _near_groups(inputs: Tensor) -> np.ndarray:
    """Return a group number for each sample. A group lies far closer together than to others.

    The gap around a group must also exceed the whole spread of the nearest samples beyond it, since
    with few features wide gaps come by chance.
    """
    if len(inputs) < NEAREST:
        return np.arange(len(inputs))
    links = []
    for block in _blocks(inputs, torch.arange(len(inputs))):
        STOP.check()
        distances = torch.cdist(inputs[block], inputs[block]).fill_diagonal_(math.inf)
        distances, nearest = distances.clamp_(min=ROUNDING).topk(NEAREST - 1, largest=False)
        inside, outside = distances[:, : NEAREST // 2], distances[:, 1 : NEAREST // 2 + 1]
        gaps = inside / outside < (outside / distances[:, -1:]).clamp(max=NEAR)
        # Link each sample to all that lie before its last wide gap.
        row, place = torch.where(gaps.flip(1).cumsum(dim=1).flip(1) > 0)
        links.append(block[torch.stack([row, nearest[row, place]])])
    return _components(len(inputs), *torch.cat(links, dim=1).numpy())


def _blocks(inputs: Tensor, rows: Tensor) -> Iterator[Tensor]:
    """Yield blocks of at most `BLOCK` rows, by halving the `rows` recursively.

    Each cut is across the first principal axis, so that it separates few close samples.
    """
    if len(rows) <= BLOCK:
        yield rows
        return
    some = inputs[rows[:: len(rows) // 500]]
    axis = torch.linalg.svd(some - some.mean(dim=0), full_matrices=False).Vh[0]
    for half in rows[(inputs[rows] @ axis).argsort(stable=True)].chunk(2):
        yield from _blocks(inputs, half)


def _components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each sample's connected component, in the graph with edges first[i] – second[i]."""
    links = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return np.asarray(connected_components(links, directed=False)[1])
