"""P-values from losses (labellings, places), whose first labelling is the true one.

Every threshold treats the labellings alike, so the tests are exact. A place whose true loss is
NaN gets no p-value, and takes no part in the others'.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from manyfit.base.batch import Floats, Indices, row_blocks

LEVEL = 0.05  # at which a place alone joins a cluster
_SAME = 1e-12  # Losses this close differ only in the order of their sums.


def pointwise(losses: Floats) -> Floats:
    """A permutation that gave no estimate counts against the model."""
    worse = np.zeros(losses.shape[1])
    for block in row_blocks(*losses.shape):
        worse += (losses[block.start : block.stop] > losses[0] + _SAME).sum(axis=0)
    return np.where(np.isnan(losses[0]), np.nan, (len(losses) - worse) / len(losses))


def by_maximum(losses: Floats) -> Floats:
    """Each place against the best place of each labelling (Nichols and Holmes 2002)."""
    best = np.fmin.reduce(losses, axis=1, where=~np.isnan(losses[0]), initial=np.inf)
    as_good = np.searchsorted(np.sort(best), losses[0] + _SAME, side="right")
    return np.asarray(np.maximum(as_good / len(losses), pointwise(losses)))


def by_cluster_mass(
    losses: Floats, graph: sparse.csr_array
) -> tuple[Floats, list[tuple[Indices, float, float]]]:
    """Each cluster against the heaviest of each labelling (Maris and Oostenveld 2007).

    Gives every place's p-value, and the places, mass and p-value of each cluster, heaviest first.
    """
    count, size = losses.shape
    threshold, chance = _null_levels(losses)
    heaviest, p_values = np.zeros(count), np.where(np.isnan(losses[0]), np.nan, 1.0)
    for block in reversed(row_blocks(count, size + graph.nnz // 4)):
        some = losses[block.start : block.stop]
        labelling, place = np.nonzero(some < threshold)
        cluster = _components(labelling, place, len(some), graph)
        mass = np.bincount(cluster, chance[place] - some[labelling, place])
        np.maximum.at(heaviest, block.start + labelling, mass[cluster])
    # The last block to be worked on begins with the true labelling.
    place, cluster = place[labelling == 0], cluster[labelling == 0]
    clusters = []
    for own in sorted(np.unique(cluster), key=lambda each: -mass[each]):
        members, p_value = place[cluster == own], float(np.mean(heaviest >= mass[own] - _SAME))
        p_values[members] = p_value
        clusters.append((members, float(mass[own]), p_value))
    return p_values, clusters


def _null_levels(losses: Floats) -> tuple[Floats, Floats]:
    """For each place, the loss below which its own p-value reaches LEVEL, and its mean loss."""
    rank = min(max(1, int(LEVEL * len(losses) + 1e-9)), len(losses) - 1)
    threshold, chance = np.empty((2, losses.shape[1]))
    for block in row_blocks(*losses.shape[::-1]):
        at = slice(block.start, block.stop)
        some, known = losses[:, at], ~np.isnan(losses[:, at])
        threshold[at] = np.partition(some, rank, axis=0)[rank] - _SAME
        chance[at] = some.sum(axis=0, where=known) / np.maximum(known.sum(axis=0), 1)
    return np.where(np.isnan(losses[0]), -np.inf, threshold), chance


def _components(labelling: Indices, place: Indices, count: int, graph: sparse.csr_array) -> Indices:
    """The cluster of each place that passes its threshold, for several labellings in one graph."""
    if not len(place):
        return place
    node = np.full((count, graph.shape[0]), -1, np.int32)
    node[labelling, place] = np.arange(len(place))
    edges = graph[place].tocoo()
    other = node[labelling[edges.row], edges.col]
    ends = edges.row[other >= 0], other[other >= 0]
    joined = sparse.coo_array((np.ones(len(ends[0]), bool), ends), shape=(len(place),) * 2)
    return np.asarray(connected_components(joined, directed=False)[1], np.intp)
