"""Medians of tables with gaps."""

import numpy as np
from numpy.typing import NDArray


def median_by_row(table: NDArray[np.floating]) -> NDArray[np.floating]:
    """Of each row, without its NaNs. NumPy's own is slow, and warns of an empty row."""
    ordered = np.sort(table, axis=1)
    counts = np.isfinite(ordered).sum(axis=1)
    rows = np.arange(len(table))
    low, high = ordered[rows, np.maximum(counts - 1, 0) // 2], ordered[rows, counts // 2]
    return np.asarray((low + high) / 2)
