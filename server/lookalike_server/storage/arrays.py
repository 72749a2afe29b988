"""Arrays that grow."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_Number = TypeVar("_Number", bound=np.generic)


def capacity_for(size: int) -> int:
    """Room to grow costs nothing until it is written."""
    return size + size // 2 + 1


def with_room(array: NDArray[_Number], size: int) -> NDArray[_Number]:
    """The array, or else a longer copy that ends in zeros."""
    if size <= len(array):
        return array
    longer = np.zeros(capacity_for(size), array.dtype)
    longer[: len(array)] = array
    return longer
