"""What the CUDA simulator lacks: shuffles, warp barriers, libdevice, and arithmetic that never raises."""

import os
import threading
from collections import defaultdict
from types import SimpleNamespace

import numpy as np

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


class Warp:
    """Threads run freely between meetings, so a missing barrier gives wrong numbers."""

    def __init__(self):
        self._lock = threading.Lock()
        self._waiting = defaultdict(dict)

    @property
    def threadIdx(self):
        return threading.current_thread().threadIdx

    def shfl_sync(self, mask, value, source):
        return self._meet("shuffle", mask, value)[source][0]

    def syncwarp(self, mask):
        self._meet("barrier", mask, None)

    def _meet(self, kind, mask, value):
        me, turn = self.threadIdx.x, threading.Lock()
        assert mask >> me & 1, "a thread must be in its own mask"
        turn.acquire()
        with self._lock:
            present = self._waiting[kind, mask]
            present[me] = value, turn
            if len(present) == mask.bit_count():
                for _, theirs in self._waiting.pop((kind, mask)).values():
                    theirs.release()
        assert turn.acquire(timeout=120), f"only threads {sorted(present)} reached a {kind}"
        return present


def install(patch):
    import math

    from numba import cuda
    from numba.cuda.simulator.kernel import BlockThread

    from allocator.clstm.cuda import retargeting, warp
    from allocator.curves import formulas

    names = ("exp", "log", "sqrt", "tanh", "isnan")
    patch.setitem(retargeting.STAND_INS, math, SimpleNamespace(**{name: getattr(np, name) for name in names}))
    for name in ("exp", "log", "sqrt"):
        patch.setitem(retargeting.STAND_INS, getattr(formulas, name), getattr(np, name))
    patch.setattr(warp, "cuda", Warp())
    patch.setattr(warp, "libdevice", SimpleNamespace(fast_expf=np.exp, fast_fdividef=np.divide))
    # These two only save time: the simulator wraps each call of a device function, and spins while it waits.
    launch = cuda.jit
    patch.setattr(cuda, "jit", lambda function, device=False, **_: function if device else launch(function))
    patch.setattr(
        BlockThread, "is_alive", lambda thread: thread.join(0.01) or threading.Thread.is_alive(thread)
    )
