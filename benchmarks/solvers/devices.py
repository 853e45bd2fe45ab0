"""The CLSTM on the CPU and, if there is one, on the GPU: arrays on the host to certified shares on the host.

`python -m benchmarks.solvers.devices` needs only what `make test-gpu` does.
"""

from collections.abc import Callable, Iterator
from functools import partial

from allocator import scoring
from allocator.clstm import model
from allocator.generating import generate
from allocator.solvers import devices, solve_batch
from allocator.solvers.network import OnCpu, OnGpu
from allocator.solvers.solver import THREADS
from benchmarks import markdown
from benchmarks.solvers import peers
from benchmarks.solvers.eager import FEW, InPyTorch
from benchmarks.timing import best_seconds


def run(nodes: int = 5000, seed: int = 2027) -> Iterator[str]:
    weights = model.default()
    on: dict[str, Callable[..., OnCpu]] = {
        f"{cores} cores": partial(type("OnCores", (OnCpu,), {"threads": cores}), weights)
        for cores in (min(2, THREADS), THREADS)
    }
    if devices.has_gpu():
        from numba import cuda

        on[cuda.get_current_device().name] = partial(OnGpu, devices.open_gpu(weights), weights)
    where, fastest = list(on.items())[-1]

    yield markdown.header(f"{nodes:,} nodes of 32 | Solver | Device | ms | Backstop needed | Gain")
    for name in ("cluster", "node-mixed"):
        problems = generate(name, nodes, 32, seed)
        rows = [("clstm", device, make(), problems) for device, make in on.items()]
        for iterations in (16, FEW):
            eager = InPyTorch(weights, iterations, device=fastest().device)
            rows.append((f"eager PyTorch, {iterations} iterations", where, eager, peers.merged(problems)))
        for label, device, solver, given in rows:
            found = solver.solve(given)
            gain = scoring.gain(given, found.utility, solve_batch(given, "exact").utility).mean()
            needed, seconds = (
                found.statistics.backstop_needed / nodes,
                best_seconds(partial(solver.solve, given)),
            )
            yield markdown.row(name, label, device, f"{1e3 * seconds:,.2f}", f"{needed:.0%}", f"{gain:.5f}")

    yield "\n" + markdown.header("The paper's 1,000 problems | Device | Iterations | Accuracy | ms")
    for name in ("paper-quadratic", "paper-sigmoid"):
        problems = generate(name, 1000, 10, seed)
        best = solve_batch(problems, "exact").utility
        for device, make in on.items():
            for iterations in range(1, 17):
                solve = partial(make(iterations, backstop=False).solve, problems)
                if (accuracy := scoring.accuracy(solve().utility, best).mean()) >= 0.97:
                    break
            yield markdown.row(name, device, iterations, accuracy, f"{1e3 * best_seconds(solve):.2f}")

    yield "\n" + markdown.header(
        " | ".join(
            ["Warm, as `serve` times them: ms", *(f"{count:,} nodes" for count in devices.TIMED_NODES)]
        )
    )
    for device, make in on.items():
        yield markdown.row(device, *(f"{1e3 * seconds:.3f}" for seconds in devices.seconds_by_size(make())))


if __name__ == "__main__":
    for line in run() if devices.has_gpu() else ["There is no GPU to time."]:
        print(line, flush=True)
