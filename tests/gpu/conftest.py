"""`make test-gpu` runs this folder twice: with NUMBA_ENABLE_CUDASIM=1, and without.

It may have only PyTorch, Numba, numba-cuda, NumPy, SciPy, safetensors and pytest.
"""

from functools import partial

import pytest
from numba import cuda

from allocator.clstm import model
from allocator.clstm.cuda.launching import Launcher
from allocator.solvers import devices
from allocator.solvers.network import OnGpu
from tests.support import warps


@pytest.fixture(scope="session")
def card():
    """Makes solvers on a real GPU."""
    if warps.SIMULATED or not devices.has_gpu():
        pytest.skip("needs a GPU")
    assert cuda.is_available(), "there is a device, and no driver that works"
    return partial(OnGpu, Launcher(model.default()))


@pytest.fixture(scope="session")
def simulator():
    """Makes solvers on the CUDA simulator."""
    if not warps.SIMULATED:
        pytest.skip("needs NUMBA_ENABLE_CUDASIM=1")
    with pytest.MonkeyPatch.context() as patch:
        warps.install(patch)
        yield partial(OnGpu, Launcher(model.default()))
