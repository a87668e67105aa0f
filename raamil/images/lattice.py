"""From the coordinates that other tools give their tiles to rows and columns of one grid."""

from itertools import product

import numpy as np

_OUTWARDS = sorted(product(range(-16, 17), repeat=2), key=lambda offset: offset[0] ** 2 + offset[1] ** 2)


def tile_step(points: np.ndarray, tile_size: float | None) -> float:
    """The distance between neighbouring tiles, given their (N, 2) corners. With overlap it is less than their size."""
    gaps = np.concatenate([_gaps_along_rows(points), _gaps_along_rows(points[:, ::-1])])
    if len(gaps) == 0:
        gaps = _gaps_to_nearest(points)
    if len(gaps) == 0:
        return tile_size or 1.0
    lengths, counts = np.unique(gaps.round(1), return_counts=True)
    shortest = lengths[counts >= counts.max() / 4].min()  # Rarer ones lie between separate pieces of tissue.
    step = float(gaps[np.abs(gaps - shortest) <= max(0.02 * shortest, 0.05)].mean())
    return tile_size if tile_size and 0 < tile_size < 1.001 * step else step


def grid_places(points: np.ndarray, step: float) -> np.ndarray | None:
    """A (row, column) of its own for each (x, y), or None where the points are too crowded to be a tiling.

    CLAM starts a new lattice for each piece of tissue. Rounding shifts all tiles of one lattice alike, so that its
    neighbours stay neighbours. Where two lattices claim one place, the later tile takes the nearest free one.
    """
    places = np.floor((points - points.min(axis=0)) / step + 0.5).astype(np.int64)[:, ::-1].copy()
    _, firsts, sharing = np.unique(places, axis=0, return_index=True, return_counts=True)
    if sharing.max() > 8 or (len(firsts) == 1 and len(places) > 1):
        return None
    taken = set(map(tuple, places.tolist()))
    for index in np.setdiff1d(np.arange(len(places)), firsts):
        row, column = places[index].tolist()
        around = ((row + down, column + across) for down, across in _OUTWARDS)
        free = next((place for place in around if min(place) >= 0 and place not in taken), None)
        if free is None:
            return None
        places[index] = free
        taken.add(free)
    return places


def _gaps_along_rows(points: np.ndarray) -> np.ndarray:
    across, down = np.diff(points[np.lexsort(points.T)], axis=0).T
    return across[(down == 0) & (across > 0)]


def _gaps_to_nearest(points: np.ndarray) -> np.ndarray:
    """For tiles that share no row or column, such as those centred on cells."""
    from scipy.spatial import KDTree

    distances = KDTree(points).query(points, k=[2], p=np.inf)[0]
    apart = distances[np.isfinite(distances) & (distances > 0)]
    return np.percentile(apart, [10]) if len(apart) else apart
