"""How fast the simulator replays, how long its report takes, and how both grow with the workload."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.markdown import header, row
from benchmarks.memory import peak_bytes
from trace_replay import scenario as scenarios
from trace_replay.contenders import Contender, choose
from trace_replay.results.files import write_results
from trace_replay.results.measure import measure
from trace_replay.results.summary import Case, Results
from trace_replay.simulator import simulate
from trace_replay.simulator.node_model import Latencies
from trace_replay.simulator.unlimited import run_unlimited
from trace_replay.traces import synthetic


def run(
    trace: Path | None, pods: int, policies: Sequence[str], load: float, slots: int | None = None
) -> Iterator[str]:
    """The lines of a Markdown table. Each row has a fresh process, so that the peak memory is its own."""
    contenders = [group[0] for name, group in choose(policies).items() if name != "unlimited"]
    yield header(
        "Policy | Pods | Nodes | Replay, s | Its CPU, s | CPU a pod, µs | Report, s | Peak memory, MB"
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for contender in contenders:
            for scale in (1, 10):
                yield pool.submit(_row, trace, pods, scale, contender, load, slots).result()


def _row(
    trace: Path | None, pods: int, scale: int, contender: Contender, load: float, slots: int | None
) -> str:
    os.environ["OMP_NUM_THREADS"] = "1"
    warm_up = scenarios.build(max_pods=200, load=2)  # compiling and loading are not what is timed
    simulate(warm_up, contender.strategy(), solver=contender.solver)
    if trace:
        scenario = scenarios.build(trace, sample=scale / 10, load=load, pods_per_node=slots)
    else:
        scenario = scenarios.build(synthetic.generate(0, scale * pods), load=load, pods_per_node=slots)

    cpu = time.process_time()
    record = simulate(scenario, contender.strategy(), solver=contender.solver)
    cpu = time.process_time() - cpu

    began = time.perf_counter()
    unlimited = measure(scenario, run_unlimited(scenario.workload, Latencies()))
    case = Case(scenario, unlimited, {contender: measure(scenario, record)})
    results = Results({contender.spec: [contender]}, {load: [case]}, {"trace": "", "cluster": "sim"})
    with tempfile.TemporaryDirectory() as folder:
        write_results(results, results.document(), Path(folder))
    report = time.perf_counter() - began

    count = len(record.ended)
    return row(
        contender.spec,
        f"{count:,}",
        f"{len(scenario.nodes.cpu):,}",
        f"{record.wall_seconds:.1f}",
        f"{cpu:.1f}",
        f"{cpu / count * 1e6:.0f}",
        f"{report:.1f}",
        f"{peak_bytes(os.getpid()) / 1e6:,.0f}",
    )
