"""What a GPU needs beside the source of `fused`. It imports numba-cuda, which is the extra `cuda`."""

import numpy as np

vars(np).setdefault("row_stack", np.vstack)  # NumPy 2.5 has dropped this name, which numba-cuda 0.30 reads
