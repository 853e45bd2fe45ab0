"""What a GPU needs beside the source of `fused`. It imports numba-cuda, which is the extra `cuda`."""
