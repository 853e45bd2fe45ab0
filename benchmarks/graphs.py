"""What PyTorch can derive from the network's definition: torch.compile and, on a GPU, CUDA graphs.

Inputs and outputs stay on the device, so each row is the least that a solver built that way would take.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import torch

from allocator.clstm import devices, eager, model
from allocator.clstm.network import Network
from allocator.clstm.tensors import Batch
from allocator.generating import generate
from benchmarks.accuracy import table_header, table_row
from benchmarks.timing import best_seconds

Work = Callable[[], object]


def run(nodes: int, pods: int, iterations: int, compiled: bool, seed: int) -> Iterator[str]:
    device = "cuda" if devices.has_cuda() else "cpu"
    problems = generate("node-mixed", nodes, pods, seed)
    batch = Batch(
        problems.take((problems.capacity < problems.total(problems.ceiling)).nonzero()[0]), None, device
    )
    networks = {"eager": eager.network_of(model.default(), device)}
    if compiled:
        networks["torch.compile"] = eager.network_of.__wrapped__(model.default(), device)
        networks["torch.compile"].compile()
    yield table_header(f"{iterations} iterations of the network alone, Device, ms")
    for name, network in networks.items():
        work = partial(_iterate, batch, network, iterations)
        yield table_row(name, device, _milliseconds(work, device))
        if device == "cuda":
            yield table_row(f"{name}, as a CUDA graph", device, _milliseconds(_captured(work), device))


def _iterate(batch: Batch, network: Network, iterations: int) -> None:
    deque(eager.progress(batch, network, iterations), maxlen=0)


def _captured(work: Work) -> Work:
    """`work` has run already, so capturing it loads and compiles nothing."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def _milliseconds(work: Work, device: str) -> str:
    wait = torch.get_device_module(device).synchronize
    return f"{1e3 * best_seconds(lambda: (work(), wait())):,.2f}"
