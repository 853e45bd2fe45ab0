"""A client that asks about one pod at a time, as kube-scheduler does."""

import http.client
import itertools
import json
import time
from collections.abc import Callable

import numpy as np

from allocator.errors import UserError
from benchmarks.extender.measuring import PATIENCE
from benchmarks.markdown import header, row

PAUSE = 0.004  # between pods: kube-scheduler asks about one at a time, and at most about 200 a second
VERBS = "filter", "prioritize"
HEADER = header("While | Pods | Turned away | filter, ms: p50 | p99 | worst | prioritize: p50 | p99 | worst")


def after(seconds: float) -> Callable[[], bool]:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() > end


def offers(pods: list[str], nodes: int, most: int | None = None) -> list[bytes]:
    rng = np.random.default_rng(0)
    offered = ([f"node-{n}" for n in rng.permutation(nodes)[:most]] for _ in pods)
    return [
        json.dumps({"Pod": json.loads(pod), "Nodes": None, "NodeNames": offer}).encode()
        for pod, offer in zip(pods, offered, strict=True)
    ]


def latency_row(name: str, url: str, bodies: list[bytes], done: Callable[[], bool]) -> str:
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE)
    times, turned_away = [], 0
    for body in itertools.takewhile(lambda _: not done(), itertools.cycle(bodies)):
        for verb in VERBS:
            began = time.perf_counter()
            connection.request("POST", f"/{verb}", body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            text = reply.read()
            times.append(time.perf_counter() - began)
            turned_away += verb == "filter" and not json.loads(text).get("NodeNames")
            if reply.status != 200:
                raise UserError(f"{verb} failed while {name}: {text[:300].decode()}")
        time.sleep(PAUSE)
    connection.close()
    figures = np.quantile(np.reshape(times, (-1, len(VERBS))) * 1000, [0.5, 0.99, 1], axis=0).T
    return row(name, f"{len(times) // len(VERBS):,}", f"{turned_away:,}", *map("{:.2f}".format, figures.flat))
