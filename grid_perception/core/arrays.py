"""Type aliases for the arrays that modules exchange."""

from typing import Tuple

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
SizeWH = Tuple[int, int]
