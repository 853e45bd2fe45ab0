"""On small tensors PyTorch's threads mostly wait for each other, and on a busy machine they wait long."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

FEWEST_FOR_THREADS = 20_000


@contextmanager
def threads_for(variables: int) -> Iterator[None]:
    """Use one thread, unless a batch has enough variables to keep more at work."""
    before = torch.get_num_threads()
    if before == 1 or variables >= FEWEST_FOR_THREADS:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
