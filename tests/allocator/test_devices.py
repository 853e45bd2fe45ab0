import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from allocator import scoring
from allocator.clstm import devices, eager, model
from allocator.clstm.network import Network
from allocator.clstm.tensors import Batch
from allocator.generating import SETS, generate
from allocator.problems import Problems
from allocator.solvers import solve_batch
from tests.support.problems import with_measured_curves


@pytest.fixture
def pytorch(monkeypatch):
    """Send device="cuda" through the PyTorch definition: on the GPU if there is one, else on the CPU."""
    torch.set_num_threads(1)  # on a busy machine, threads wait on each other at every small step
    if not torch.cuda.is_available():
        network_of = eager.network_of
        monkeypatch.setattr(eager, "network_of", lambda model, device: network_of(model, "cpu"))


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("iterations", [1, 5, 16])
def test_the_fused_kernel_matches_the_pytorch_definition(pytorch, iterations, warm):
    sizes = np.random.default_rng(0).integers(1, 30, 15)
    batches = [generate(name, 15, sizes, 8) for name in SETS if name != "wild"]
    problems = Problems.join([*batches, with_measured_curves(15, 7, 8)])
    start = np.where(np.arange(len(problems.request)) % 5, 0.7 * problems.request, np.nan) if warm else None
    fused, defined = (
        solve_batch(problems, "clstm-raw", start, iterations=iterations, device=device)
        for device in ("cpu", "cuda")
    )
    assert defined.statistics.device == "cuda"
    # float32 rounding differs, and can tip a near-tie, after which a node takes another path.
    apart = problems.total(np.abs(fused.shares - defined.shares)) / problems.capacity
    assert (apart < 1e-4).mean() >= (1 if iterations == 1 else 0.97)
    assert np.isclose(fused.bound, defined.bound, rtol=1e-4).mean() >= 0.97
    assert np.isclose(fused.price, defined.price, rtol=1e-2).mean() >= 0.95
    assert fused.statistics.iterations == pytest.approx(defined.statistics.iterations, rel=0.02)


def test_the_pytorch_path_is_feasible_on_hostile_problems(pytorch):
    problems = generate("wild", 300, 8, 9)
    found = solve_batch(problems, device="cuda")
    assert found.statistics.device == "cuda"
    assert not scoring.infeasible(problems, found.shares).any()
    assert (found.bound >= solve_batch(problems, "exact").utility).all()


def test_the_cpu_finishes_a_large_batch_with_the_same_answers(pytorch, monkeypatch):
    monkeypatch.setattr(devices, "LEAST_JOBS_FOR_CUDA", 4000)
    problems, iterations = generate("cluster", 200, 20, 9), []
    forward = Network.forward
    monkeypatch.setattr(Network, "forward", lambda *given: iterations.append(1) or forward(*given))
    shared, alone = (solve_batch(problems, device=device) for device in ("cuda", "cpu"))
    assert shared.statistics.device == "cuda"
    assert len(iterations) <= 6
    assert shared.statistics.backstop_needed == alone.statistics.backstop_needed
    assert np.isclose(shared.shares, alone.shares, rtol=1e-3).mean() > 0.99


def test_the_network_keeps_to_its_device_and_never_waits_for_it():
    """The meta device holds no values, so asking it for one fails."""

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments, options=None):
            seen.update(given.device.type for given in tree_leaves(arguments) if torch.is_tensor(given))
            return operation(*arguments, **options or {})

    problems = Problems.join([generate("node-mixed", 5, 8, 9), with_measured_curves(5, 7, 8)])
    batch, network = Batch(problems, problems.request, "meta"), eager.network_of(model.default(), "meta")
    seen = set()
    with Watch():
        assert len(list(eager.progress(batch, network, 5))) == 5
    assert seen == {"meta"}


def test_a_cuda_error_hands_the_batch_to_the_cpu_and_is_counted(pytorch, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(eager, "certified", fail)
    problems = generate("cluster", 10, 20, 10)
    found = solve_batch(problems, device="cuda")
    assert (found.statistics.device, found.statistics.device_errors) == ("cpu", 1)
    assert np.array_equal(found.shares, solve_batch(problems, device="cpu").shares)


def test_only_large_batches_go_to_a_gpu(monkeypatch):
    monkeypatch.setattr(devices, "has_cuda", lambda: True)
    assert [devices.wants_cuda("auto", jobs) for jobs in (32, 160_000)] == [False, True]
    monkeypatch.setenv("CPUSHARE_DEVICE", "cpu")
    assert not devices.wants_cuda(None, 160_000)
