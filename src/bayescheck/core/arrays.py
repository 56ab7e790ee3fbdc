"""Type names for the arrays and plain data that pass between layers."""

from typing import Any

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]
type Json = dict[str, Any]
# A PyTensor variable. PyTensor is imported only when a graph is built.
type Tensor = Any
