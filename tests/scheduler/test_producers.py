"""Pods as their producers write them, with nothing but the namespace's label."""

import pytest

from allocator.errors import UserError
from scheduler.config import load_config
from tests.support.builders import a_cluster, a_pod, container, guaranteed, owner, show, sidecar, terms
from tests.support.cluster import audited, wait_for
from tests.support.rollout import change_namespace
from tests.support.scheduler_rig import fill, requests_of

SPARK, RAY = {"spark-app-selector": "spark-7f"}, {"ray.io/cluster": "tune"}
ARGO, TEKTON = {"workflows.argoproj.io/workflow": "nightly"}, {"tekton.dev/pipelineRun": "deploy-4"}
AIRFLOW = {"dag_id": "sales", "run_id": "manual__1"}
# Each pod's job, labels and containers. All ask for a core; those marked * must keep it.
PRODUCED = {
    "driver": ("spark", SPARK | AIRFLOW | {"spark-role": "driver"}, "*spark-kubernetes-driver"),
    "executor": ("spark", SPARK | {"spark-role": "executor"}, "spark-kubernetes-executor *logs"),
    "head": ("ray", RAY | {"ray.io/node-type": "head"}, "*ray-head *autoscaler"),
    "worker": ("ray", RAY | {"ray.io/node-type": "worker"}, "ray-worker *fluentbit"),
    "step": ("argo", ARGO, "*wait main *database"),
    "container-set": ("argo", ARGO, "*supervisor left right"),
    "compile": ("tekton", TEKTON | {"tekton.dev/taskRun": "a"}, "step-fetch step-make *sidecar-registry"),
    "verify": ("tekton", TEKTON | {"tekton.dev/taskRun": "b"}, "step-test"),
    "lone-task": ("task", {"tekton.dev/taskRun": "c"}, "step-test *sidecar-browser"),
    "extract": ("airflow", AIRFLOW | {"task_id": "extract"}, "base *airflow-xcom-sidecar"),
    "load": ("airflow", AIRFLOW | {"task_id": "load"}, "renamed *airflow-xcom-sidecar"),
    "next-run": ("airflow 2", AIRFLOW | {"run_id": "manual__2"}, "base"),
    "ci-job": ("gitlab", {"job.runner.gitlab.com/pod": "slot-0"}, "build *helper *svc-0 *postgres"),
    "next-ci-job": ("gitlab 2", {"job.runner.gitlab.com/pod": "slot-0"}, "build *helper"),
    "align": ("nextflow", {"nextflow.io/sessionId": "uuid-1"}, "nf-a1"),
    "count": ("nextflow", {"nextflow.io/sessionId": "uuid-1"}, "nf-b2"),
}


def manifest(name, **options):
    _, labels, names = PRODUCED[name]
    return a_pod(
        *(container(found.lstrip("*"), "1") for found in names.split()), name=name, labels=labels, **options
    )


def test_the_pods_of_one_run_are_one_job_whoever_owns_them():
    cluster = a_cluster()
    jobs = {name: show(cluster, manifest(name, owners=[owner("Task", name)])).fact.job for name in PRODUCED}
    for one in PRODUCED:
        assert {name for name in jobs if jobs[name] == jobs[one]} == {
            name for name in jobs if PRODUCED[name][0] == PRODUCED[one][0]
        }
    assert show(cluster, manifest("step", annotations=terms(job="apart"))).fact.job != jobs["step"]
    assert show(a_cluster(), manifest("verify", namespace="other")).fact.job != jobs["verify"]


def test_a_label_of_its_own_does_not_keep_a_pod_from_sharing_the_reading_of_its_like():
    cluster = a_cluster()
    first, second, driver = (
        show(
            cluster, a_pod(container(cpu="2"), name=name, labels={"spark-role": role, "spark-exec-id": name})
        )
        for name, role in (("1", "executor"), ("2", "executor"), ("3", "driver"))
    )
    assert first.reading is second.reading
    assert driver.reading.fixed_because and not first.reading.fixed_because


def test_on_a_crowded_node_the_work_shrinks_and_drivers_heads_and_sidecars_keep_their_requests(rig, pods):
    manifests = [manifest(name) for name in PRODUCED] + [
        a_pod(container("runner", "1"), name="actions", initContainers=[sidecar("dind", "1")]),
        a_pod(container("main", "1"), name="service", owners=[owner("ReplicaSet")]),
        a_pod(guaranteed(cpu="1"), name="limited"),
    ]
    expected = {
        name: {found.lstrip("*"): 1000 if found[0] == "*" else 250 for found in row[2].split()}
        for name, row in PRODUCED.items()
    } | {"actions": {"runner": 250, "dind": 1000}, "service": {"main": 1000}, "limited": {"main": 1000}}
    expected["no-request"] = {"base": 0}
    manifests.append(a_pod(container("base"), name="no-request", labels=AIRFLOW))
    # With the last pod, the node holds all of them only at their floors.
    rig.nodes(millicores=sum(sum(pod.values()) for pod in expected.values()) + 10_000)
    change_namespace(pods, "true")
    with audited(rig.plane):
        for found in manifests:
            del found["spec"]["schedulerName"]
            found["metadata"]["ownerReferences"] = [
                reference | {"apiVersion": "example.com/v1"}
                for reference in found["metadata"]["ownerReferences"]
            ]  # which the garbage collector cannot look up
            pods.submit(found)
        for name in expected:
            pods.wait_for_phase(name)
        fill(rig.pods(), "crowd", cpu="10", annotations=terms(alpha=1))

        def requests():
            return {pod["metadata"]["name"]: requests_of(pod) for pod in pods.all()}

        wait_for(lambda: requests() == expected, requests)
    told = rig.event(pods, "no-request", "FixedLoad")
    assert "container_resources" in told and "LimitRange" in told


def test_the_operator_adds_rows_and_replaces_ours():
    rows = [
        {
            "name": "farm",
            "label": "farm/run",
            "job": ["farm/run"],
            "leaders": ["farm/role=boss"],
            "sidecars": ["log-*"],
        },
        {"name": "argo", "label": "never"},
    ]
    cluster = a_cluster({"pods": {"producers": rows}})
    boss, hand = (
        show(
            cluster,
            a_pod(
                container(cpu="1"),
                container("log-1", "1"),
                name=role,
                labels={"farm/run": "1", "farm/role": role},
            ),
        ).fact
        for role in ("boss", "hand")
    )
    assert boss.job == hand.job and (boss.floor, hand.floor) == (2000, 1250)
    assert show(cluster, manifest("container-set")).fact.floor == 750
    assert show(cluster, manifest("head")).fact.floor == 2000


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("{name: a}", "missing required field `label`"),
        ("{name: a, label: b, leaders: [boss]}", r"producers\[0\].leaders"),
    ],
)
def test_a_mistake_in_a_row_is_reported_with_its_key(tmp_path, row, message):
    (path := tmp_path / "config.yaml").write_text(f"pods: {{producers: [{row}]}}")
    with pytest.raises(UserError, match=message):
        load_config(path)
