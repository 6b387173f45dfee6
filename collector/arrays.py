"""The kinds of NumPy array, each under one name."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]  # of either precision
Singles = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]  # times and counts
Codes = NDArray[np.int32]  # of CPUs, runs and workloads
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
