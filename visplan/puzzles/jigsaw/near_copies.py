"""Grouping pictures that are one another resized, recompressed, retouched, turned or trimmed."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Sketches = NDArray[np.float32]  # (zoom, frequency down, frequency across)

_ZOOMS = (1.0, 0.92, 0.84, 0.76)
_FREQUENCIES = 12
_ALIKE = 0.75  # the correlation above which two pictures count as one
_BLOCK = 512

_ORDERS = np.arange(_FREQUENCIES, dtype=np.float32)
# Most pictures share their broad shading, so finer detail is weighted up.
_WEIGHTS = np.hypot(_ORDERS[:, None], _ORDERS)
_FLIP = np.where(_ORDERS % 2, -1, 1).astype(np.float32)


def sketches_of(picture: Image.Image) -> Sketches:
    """The low frequencies of the picture, and of some crops from its middle."""
    grey = picture.convert("L").resize((128, 128), Image.Resampling.BOX)
    found = []
    for zoom in _ZOOMS:
        near, far = 64 * (1 - zoom), 64 * (1 + zoom)
        small = grey.resize((32, 32), Image.Resampling.BILINEAR, (near, near, far, far))
        weighted = dctn(np.asarray(small, dtype=np.float32), norm="ortho")
        weighted = weighted[:_FREQUENCIES, :_FREQUENCIES] * _WEIGHTS
        found.append(weighted / max(float(np.linalg.norm(weighted)), 1))
    return np.stack(found)


def group_numbers(sketches: NDArray[np.float32]) -> list[int]:
    """For each picture's sketches, the number of its group."""
    count, whole = len(sketches), sketches[:, 0]
    flips = [whole, whole * _FLIP, whole * _FLIP[:, None], whole * _FLIP * _FLIP[:, None]]
    views = [*flips, *(it.swapaxes(1, 2) for it in flips), *sketches.swapaxes(0, 1)[1:]]
    originals, pairs = whole.reshape(count, -1).T, []
    for view in views:
        for first in range(0, count, _BLOCK):
            likeness = view[first : first + _BLOCK].reshape(-1, len(originals)) @ originals
            pairs.append(np.argwhere(likeness > _ALIKE) + np.array([first, 0]))
    links = np.concatenate(pairs).T
    graph = coo_array((np.ones(links.shape[1], dtype=bool), tuple(links)), shape=(count, count))
    return list(connected_components(graph, directed=False)[1].tolist())
