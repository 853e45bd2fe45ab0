"""What we know of the programs that create pods: which pods are one job, and which must keep their CPU."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct

Word = Annotated[str, Meta(min_length=1)]


class Producer(Struct, frozen=True, forbid_unknown_fields=True, rename="camel", cache_hash=True):
    name: Word
    label: Word  # the key that all its pods have
    job: tuple[Word, ...] = ()  # keys: pods that agree in all these labels are one job
    leaders: tuple[
        Annotated[str, Meta(pattern="^[^= ]+=[^= ]*$")], ...
    ] = ()  # KEY=VALUE: others depend on it
    work: tuple[Word, ...] = ()  # shell patterns: if a pod has such containers, its others are sidecars
    sidecars: tuple[Word, ...] = ()  # shell patterns
    request_setting: str = ""  # where its users set a CPU request

    def job_of(self, labels: Mapping[str, str]) -> tuple[str, ...]:
        """Empty unless the pod has all the labels."""
        values = [labels[key] for key in self.job if key in labels]
        return (self.name, *values) if values and len(values) == len(self.job) else ()

    def leads(self, labels: Mapping[str, str]) -> bool:
        return any(labels.get(key) == value for key, value in (pair.split("=") for pair in self.leaders))


UNKNOWN = Producer("", "")
# The first that matches counts, so a program comes before those that start it and hand their labels down.
PRODUCERS = (
    Producer(
        "spark",
        "spark-role",
        job=("spark-app-selector",),
        leaders=("spark-role=driver",),
        work=("spark-kubernetes-driver", "spark-kubernetes-executor"),
        request_setting="spark.kubernetes.executor.request.cores",
    ),
    Producer(
        "ray",
        "ray.io/cluster",
        job=("ray.io/cluster",),
        leaders=("ray.io/node-type=head",),
        work=("ray-head", "ray-worker"),
        sidecars=("autoscaler", "ray-job-submitter"),
        request_setting="the resources in the worker group's template",
    ),
    Producer(
        "argo",
        "workflows.argoproj.io/workflow",
        job=("workflows.argoproj.io/workflow",),
        work=("main",),
        sidecars=("wait", "supervisor"),
        request_setting="the resources of the template's container",
    ),
    Producer(
        "tekton",
        "tekton.dev/pipelineRun",
        job=("tekton.dev/pipelineRun",),
        work=("step-*",),
        request_setting="the step's computeResources",
    ),
    Producer(
        "tekton-task", "tekton.dev/taskRun", work=("step-*",), request_setting="the step's computeResources"
    ),
    Producer(
        "airflow",
        "dag_id",
        job=("dag_id", "run_id"),
        work=("base",),
        sidecars=("airflow-xcom-sidecar",),
        request_setting="KubernetesPodOperator's container_resources",
    ),
    # This label names a slot, which job after job uses. A service's container may have any name.
    Producer(
        "gitlab", "job.runner.gitlab.com/pod", work=("build",), request_setting="the runner's cpu_request"
    ),
    Producer(
        "nextflow",
        "nextflow.io/sessionId",
        job=("nextflow.io/sessionId",),
        request_setting="the process's cpus",
    ),
)


def producer_of(labels: Mapping[str, str], added: tuple[Producer, ...]) -> Producer:
    """`added` are the operator's rows, which come first."""
    for producer in _table(added) if labels else ():
        if producer.label in labels:
            return producer
    return UNKNOWN


@lru_cache(maxsize=8)
def _table(added: tuple[Producer, ...]) -> tuple[Producer, ...]:
    replaced = {producer.name for producer in added}
    return (*added, *(producer for producer in PRODUCERS if producer.name not in replaced))


@lru_cache(maxsize=512)
def sidecars_among(containers: tuple[str, ...], producer: Producer) -> frozenset[str]:
    def matching(patterns: tuple[str, ...]) -> frozenset[str]:
        return frozenset(name for name in containers if any(fnmatchcase(name, found) for found in patterns))

    work = matching(producer.work)
    return matching(producer.sidecars) | (frozenset(containers) - work if work else frozenset())
