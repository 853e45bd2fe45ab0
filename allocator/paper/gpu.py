"""The networks are tiny, so a GPU mostly waits for Python to launch their kernels. These keep it busy."""

import gc
from collections.abc import Callable, Iterator, Sequence

import torch


class Replay:
    """Does some work once, and from then on replays its kernels as one CUDA graph.

    The work must read and write the same tensors each time, never wait for the GPU, and run on a stream
    of its own.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self.work = work
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if self.graph:
            self.graph.replay()
            return
        self.work()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=torch.cuda.current_stream()):
            self.work()


def side_by_side(runs: Sequence[Iterator[float]]) -> None:
    """Run each to its end on a stream of its own. They yield their progress, and the last goes next."""
    torch.cuda.synchronize()
    streams, progress = {run: torch.cuda.Stream() for run in runs}, dict.fromkeys(runs, 0.0)
    while progress:
        run = min(progress, key=progress.__getitem__)
        with torch.cuda.stream(streams[run]):
            try:
                progress[run] = next(run)
            except StopIteration:
                del progress[run]
    torch.cuda.synchronize()
    gc.collect()  # a graph that is collected later, while another is recorded, spoils the recording
    torch.cuda.empty_cache()
