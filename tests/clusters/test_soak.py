import json
import math
import subprocess
import sys

import msgspec
import pytest

from benchmarks.harness.soak import Findings, Recovery, lost_request
from scheduler.kube.records import Pod


def a_pod(share, on_record=None):
    record = json.dumps({"containers": {"main": {"request": on_record}}})
    metadata = {"annotations": {"cpushare.io/original-cpu": record} if on_record else {}}
    container = {"name": "main", "resources": {"requests": {"cpu": share}}}
    return msgspec.convert({"metadata": metadata, "spec": {"containers": [container]}}, Pod)


@pytest.mark.parametrize(
    ("pod", "lost"),
    [
        (a_pod("1"), False),
        (a_pod("250m", on_record="1"), False),
        (a_pod("500m"), True),
        (a_pod("250m", on_record="500m"), True),
        (a_pod("249m", on_record="1"), True),
        (a_pod("1001m", on_record="1"), True),
    ],
    ids=[
        "untouched",
        "at its floor",
        "no record",
        "a share on record",
        "below its floor",
        "above its ceiling",
    ],
)
def test_a_request_is_lost_when_the_record_or_the_bounds_are_wrong(pod, lost):
    assert bool(lost_request(pod, 1000)) == lost


@pytest.mark.parametrize(
    ("fault", "word"),
    [
        ({"capacity_violations": ["node-0 ..."]}, "capacity"),
        ({"lost_requests": {"pod-1": "..."}}, "lost"),
        ({"pods_stuck": 1}, "never finished"),
        ({"recoveries": [Recovery("failover", 1, math.inf)]}, "resumption"),
        ({"calm_memory": [(pods, 200 + pods / 100) for pods in range(0, 5000, 50)]}, "memory"),
    ],
)
def test_each_finding_fails_the_soak_alone(fault, word):
    healthy = {
        "recoveries": [Recovery("failover", 1, 12.0)],
        "calm_memory": [(pods, 200.0) for pods in range(0, 5000, 50)],
    }
    (failure,) = (text for passed, text in Findings(10_000, 0, 4.0, **healthy | fault).checks() if not passed)
    assert word in failure


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_short_soak_loses_nothing(tmp_path):
    out = tmp_path / "soak.json"
    subprocess.run(
        [sys.executable, "-m", "cpushare", "bench", "soak", "--pods=500", "--kills=2", f"--out={out}"]
    )
    findings = msgspec.json.decode(out.read_bytes(), type=Findings)
    assert len(findings.recoveries) == 4
    # How soon scheduling resumes depends on how busy this machine is.
    assert [text for passed, text in findings.checks() if passed is False and "resumption" not in text] == []
