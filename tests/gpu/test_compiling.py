import re
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numba import cuda

from allocator.clstm.cuda import launching, retargeting
from tests.support import warps

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(warps.SIMULATED, reason="the simulator compiles nothing")]


@pytest.fixture(scope="module")
def kernel():
    return retargeting.kernel_of(launching.solve_node)


def assemble(ptx, architecture):
    from cuda.bindings import nvjitlink

    options = [f"-arch={architecture}", "-verbose", "-Xptxas=-v"]
    linker, text = nvjitlink.create(len(options), options), ptx.encode()
    nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "kernel")
    nvjitlink.complete(linker)
    log = bytearray(nvjitlink.get_info_log_size(linker))
    nvjitlink.get_info_log(linker, log)
    return log.decode()


@pytest.mark.parametrize("major", [8, 9], ids=["sm_80", "sm_90"])
def test_the_kernel_assembles_with_no_spills(kernel, major, monkeypatch):
    device = SimpleNamespace(compute_capability=(8, 0))  # all that compiling a device function asks a driver
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)

    def arrays(*kinds):
        return (numba.typeof(np.empty(1, kind)) for kind in kinds)

    signature = (*arrays(*launching.SHEET), numba.boolean, numba.int64, *arrays("f4", "f4", *launching.FAR))
    ptx, _ = cuda.compile_ptx(kernel.py_func, signature, cc=(major, 0))
    assert f".target sm_{major}0" in ptx
    assert "shfl.sync" in ptx
    assert len(re.findall(r"(ld|st)\S*\.u8", ptx)) < 10, "records are being moved byte by byte"
    log = assemble(ptx, f"sm_{major}0")
    assert set(re.findall(r"(\d+) bytes (?:spill|stack frame)", log)) == {"0"}, log
