"""The yardstick: a cluster so large that no pod waits and every demand is met."""

import numpy as np

from trace_replay.run import Run, Shares
from trace_replay.simulator.node_model import Latencies
from trace_replay.simulator.progress import Progress
from trace_replay.workload import Workload


def run_unlimited(workload: Workload, latencies: Latencies) -> Run:
    progress = Progress(workload)
    pods = np.arange(progress.pods_left)
    start_up = latencies.start_of(pods)
    while len(due := progress.due(np.inf)):
        progress.finish(due, progress.created[due] + start_up[due] + workload.pod_duration[due])
    created = progress.created
    shares = Shares(pods, created, workload.task_request[progress.pod_task])
    ended = np.where(np.isinf(progress.ended), np.nan, progress.ended)
    return Run(created, bound=created, started=created + start_up, ended=ended, shares=shares)
