"""Each alert, evaluated by promtool on series that must fire it and on their nearest harmless neighbours."""

import re
import shutil
import subprocess

import pytest
import yaml

from deploy.render import CHART, DEPLOY

RULES = CHART / "files/alerts.yaml"
ALERTS = {rule["alert"]: rule for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]}

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="no promtool: run .ci/install-kubelet")


def level(value):
    return f"{value}+0x90"


def rising(each_minute):
    return f"0+{each_minute}x90"


def took(metric, labels, low, high):
    """A histogram whose every observation lies between `low` and `high`."""
    counts = {low: 0, high: 60, "+Inf": 60}
    return {f'{metric}_bucket{{{labels},le="{bound}"}}': rising(count) for bound, count in counts.items()}


def replicas(metric, a, b, labels=""):
    return {f'{metric}{{instance="{name}"{labels}}}': level(value) for name, value in (("a", a), ("b", b))}


def stale(a, b):
    return replicas("leader", 1, 0) | replicas("cache_age_seconds", a, b, ',resource="pods"')


def resizes(**outcomes):
    return {f'resizes_total{{outcome="{outcome}"}}': rising(count) for outcome, count in outcomes.items()}


def demand(lent, waiting):
    return {
        'namespace_lent_cpu_cores{namespace="ml"}': level(lent),
        'namespace_waiting_cpu_cores{namespace="ml"}': level(waiting),
        'node_allocatable_cpu_cores{node="a"}': level(10),
    }


DEVICE, SOLVE = (f'solver_errors_total{{kind="{kind}"}}' for kind in ("device", "solve"))
WAIT = 'namespace_longest_wait_seconds{namespace="ml"}'

# The alert, the series, and the labels with which it fires, or None if it must not.
CASES = [
    ("NoLeader", replicas("leader", 0, 0) | replicas("dry_run", 0, 0), {}),
    ("NoLeader", {}, {}),
    ("NoLeader", replicas("leader", 0, 1), None),
    ("NoLeader", {"leader": "1+0x78 0 0 1+0x9"}, None),
    ("NoLeader", {"leader": level(0), "dry_run": level(1)}, None),
    ("CacheStale", stale(300, 1), {"resource": "pods"}),
    ("CacheStale", stale(30, 300), None),
    ("SolverFailing", {SOLVE: rising(1)}, {}),
    ("SolverFailing", {SOLVE: "0+0x77 1+0x12", DEVICE: rising(1)}, None),
    ("DeviceFailing", {DEVICE: "0+0x77 1+0x12"}, {}),
    ("DeviceFailing", {DEVICE: level(1), SOLVE: rising(1)}, None),
    ("DeviceFailing", {DEVICE: level(1)} | replicas("gpu_failing", 0, 1), {}),
    ("DeviceFailing", replicas("gpu_failing", 0, 0), None),
    ("ResizesFailing", resizes(done=80, refused=20), {"outcome": "refused"}),
    ("ResizesFailing", resizes(done=50, conflict=45, throttled=5), None),
    ("ResizesFailing", resizes(done=0, refused=0), None),
    ("RequestsNotReturning", {'resizes_total{direction="grow",outcome="refused"}': rising(0.5)}, {}),
    ("RequestsNotReturning", {'resizes_total{direction="grow",outcome="refused"}': "0+0x80 3+0x9"}, None),
    ("RequestsNotReturning", {'resizes_total{direction="shrink",outcome="refused"}': rising(1)}, None),
    ("ResizesSlow", took("resize_duration_seconds", 'direction="shrink"', 10, 30), {}),
    ("ResizesSlow", took("resize_duration_seconds", 'direction="shrink"', 1, 2.5), None),
    ("ExtenderSlow", took("request_duration_seconds", 'verb="filter"', 0.5, 1), {"verb": "filter"}),
    ("ExtenderSlow", took("request_duration_seconds", 'verb="bind"', 0.5, 1), None),
    ("PodsWaiting", {WAIT: rising(60)}, {"namespace": "ml"}),
    ("PodsWaiting", {WAIT: level(600)}, None),
    ("AutoscalersUninformed", {"autoscaler_errors_total": rising(1)}, {}),
    ("AutoscalersUninformed", {"autoscaler_errors_total": "0+0x77 9+0x12"}, None),
    ("ClusterShort", demand(lent=3, waiting=3), {}),
    ("ClusterShort", demand(lent=3, waiting=1), None),
    ("BadAnnotations", {"bad_annotations_total": rising(1)}, {}),
    ("BadAnnotations", {"bad_annotations_total": level(5)}, None),
]


@pytest.mark.parametrize(("alert", "series", "labels"), CASES, ids=[case[0] for case in CASES])
def test_an_alert_fires_when_it_should_and_only_then(alert, series, labels, tmp_path):
    kept = ", ".join(labels or ())
    fires = [{"labels": "{" + ",".join(f'{k}="{v}"' for k, v in (labels or {}).items()) + "}", "value": 1}]
    case = {
        "interval": "1m",
        "input_series": [{"series": f"cpushare_{name}", "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {
                "expr": f'count by ({kept}) (ALERTS{{alertname="Cpushare{alert}", alertstate="firing"}})',
                "eval_time": "80m",
                "exp_samples": [] if labels is None else fires,
            }
        ],
    }
    (tmp_path / "case.yaml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [case]}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "case.yaml"], check=True)


def test_promtool_accepts_the_rules_and_their_templates():
    subprocess.run(["promtool", "check", "rules", RULES], check=True)


def test_every_alert_is_tested_both_ways_and_documented():
    tested = {(f"Cpushare{alert}", labels is None) for alert, _, labels in CASES}
    assert tested == {(alert, quiet) for alert in ALERTS for quiet in (False, True)}
    assert set(re.findall(r"Cpushare\w+", (DEPLOY.parent / "docs/monitoring.md").read_text())) == set(ALERTS)
