import subprocess
import tomllib

import pytest
import yaml

from deploy import render
from scheduler import manifests
from scheduler.config import load_config
from tests.support.kubelet_helm import mounted_file
from trace_replay.clusters.binaries import program


def one(objects, kind, name="cpushare"):
    (found,) = (item for item in objects if (item["kind"], item["metadata"]["name"]) == (kind, name))
    return found


def pod(objects):
    return one(objects, "Deployment")["spec"]["template"]["spec"]


def configuration(objects, name):
    return yaml.safe_load(mounted_file(one(objects, "Deployment"), f"{name}.yaml"))


@pytest.fixture(scope="module")
def defaults():
    return render.render()


@pytest.mark.parametrize("derive", [render.chart_files, render.dashboard, render.plain_manifests])
def test_derived_files_have_not_drifted(derive):
    for path, text in derive().items():
        assert path.read_text() == text, f"{path.name} is stale: run python deploy/render.py"


def test_helm_lint_passes():
    subprocess.run([program("helm"), "lint", "--strict", "--kube-version=1.34.3", render.CHART], check=True)


def test_the_chart_has_the_version_of_the_package():
    version = tomllib.loads((render.DEPLOY.parent / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((render.CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_two_renders_are_the_same_and_no_sync_may_prune_or_replace_the_seal(defaults):
    assert render.render() == defaults
    seal = one(defaults, "Secret", "cpushare-seal")
    options = seal["metadata"]["annotations"]["argocd.argoproj.io/sync-options"].split(",")
    assert "data" not in seal and {"Prune=false", "Delete=false", "Replace=false"} <= set(options)
    dry = render.render("--set=dryRun=true,restore.inDryRun=true,restore.waitSeconds=90")
    assert one(dry, "Secret", "cpushare-seal") == seal
    job = one(dry, "Job", "cpushare-restore")
    assert job["metadata"]["annotations"]["helm.sh/hook"] == "post-upgrade"
    assert "--wait=90" in job["spec"]["template"]["spec"]["containers"][0]["args"]
    assert "argocd.argoproj.io/hook" not in str(defaults + dry), "Argo CD would then ignore Helm's hooks"


def test_the_chart_grants_exactly_the_rights_that_the_end_to_end_tests_run_with():
    def rights(objects):
        return {
            (item["kind"], item["metadata"]["name"]): [
                item.get(key) for key in ("rules", "roleRef", "subjects")
            ]
            for item in objects
            if "Role" in item["kind"] and "helm.sh/hook" not in item["metadata"].get("annotations", {})
        }

    assert rights(render.render("--set=webhook.certificate=external")) == rights(
        manifests.access_objects(render.NAMESPACE)
    )


def test_the_chart_configures_kube_scheduler_as_the_end_to_end_tests_do(defaults):
    tested = manifests.scheduler_config("http://127.0.0.1:8888", "", namespace=render.NAMESPACE)
    del tested["clientConnection"]["kubeconfig"]
    assert configuration(defaults, "kube-scheduler") == tested


@pytest.mark.parametrize("version", ["v1.33.4", "v1.33.4-eks-4096722", "v1.33.4-gke.1245000", "v1.33.4+k3s1"])
def test_kube_scheduler_has_the_version_of_the_cluster(version):
    assert pod(render.render(version=version))["containers"][0]["image"].endswith("/kube-scheduler:v1.33.4")


def test_a_cluster_without_in_place_resize_is_refused():
    with pytest.raises(ValueError, match=r"1\.33"):
        render.render(version="v1.32.9")


@pytest.mark.parametrize(
    ("value", "named"),
    [("dryrun=true", "dryrun"), ("replicas=two", "replicas"), ("webhook.certificate=vault", "certificate")],
)
def test_a_bad_value_is_refused_by_name(value, named):
    with pytest.raises(ValueError, match=named):
        render.render(f"--set={value}")


def test_an_incomplete_version_of_kubernetes_is_refused():
    with pytest.raises(ValueError, match="all three numbers"):
        render.render(version="1.34")


@pytest.mark.parametrize("values", ["replicas=1", "replicas=2", "dryRun=true"])
def test_no_pod_of_the_chart_preempts_or_needs_spare_room(values):
    objects = render.render(f"--set={values}")
    assert one(objects, "Deployment")["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0
    for workload in (item for item in objects if item["kind"] in ("Deployment", "Job")):
        name = workload["spec"]["template"]["spec"]["priorityClassName"]
        assert one(objects, "PriorityClass", name)["preemptionPolicy"] == "Never"


def test_a_dry_run_can_only_read():
    objects = render.render("--set=dryRun=true")
    kinds = {"ClusterRole", "ClusterRoleBinding", "ConfigMap", "Deployment", "Service", "ServiceAccount"}
    assert sorted(item["kind"] for item in objects) == sorted([*kinds, "PriorityClass", "Secret"])
    verbs = {verb for rule in one(objects, "ClusterRole")["rules"] for verb in rule["verbs"]}
    assert verbs <= {"get", "list", "watch"}
    (container,) = pod(objects)["containers"]
    assert "--dry-run" in container["args"]


def test_the_gpu_switch_takes_the_cuda_image_and_one_gpu():
    spec = pod(render.render("--set=gpu.enabled=true"))
    assert spec["initContainers"][0]["image"].endswith("-cuda")
    assert "--expect-gpu" in spec["initContainers"][0]["args"]
    assert spec["initContainers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 1}
    assert [toleration["key"] for toleration in spec["tolerations"]] == ["nvidia.com/gpu"]


def test_cert_manager_issues_the_secret_that_the_pods_mount_for_the_name_that_the_api_server_calls():
    objects = render.render("--set=webhook.certificate=certManager")
    wanted = one(objects, "Certificate", "cpushare-webhook")["spec"]
    hook = one(objects, "MutatingWebhookConfiguration")
    assert {"name": "webhook", "secret": {"secretName": wanted["secretName"]}} in pod(objects)["volumes"]
    assert wanted["dnsNames"] == [
        "{name}.{namespace}.svc".format(**hook["webhooks"][0]["clientConfig"]["service"])
    ]
    assert hook["metadata"]["annotations"] == {
        "cert-manager.io/inject-ca-from": "cpushare-system/cpushare-webhook"
    }
    assert one(objects, "Issuer", wanted["issuerRef"]["name"])["spec"] == {"selfSigned": {}}


def test_the_metrics_can_be_kept_from_tenants_while_the_webhook_stays_open(defaults):
    objects = render.render("--set=monitoring.allowFrom[0].ipBlock.cidr=192.0.2.0/28")
    policy, ports = one(objects, "NetworkPolicy")["spec"], pod(objects)["initContainers"][0]["ports"]
    allowed = {rule["ports"][0]["port"]: rule.get("from") for rule in policy["ingress"]}
    assert {port["name"]: allowed[port["containerPort"]] for port in ports} == {
        "metrics": [{"ipBlock": {"cidr": "192.0.2.0/28"}}],
        "webhook": None,
    }
    assert policy["podSelector"] == one(objects, "Deployment")["spec"]["selector"]
    assert "NetworkPolicy" not in {item["kind"] for item in defaults}


def test_monitoring_objects_carry_the_files_and_the_labels_that_select_them():
    switches = (f"--set=monitoring.{name}.enabled=true" for name in ("serviceMonitor", "alerts", "dashboard"))
    objects = render.render(*switches, "--set=monitoring.labels.release=prometheus")
    monitor, rules = one(objects, "ServiceMonitor"), one(objects, "PrometheusRule")
    dashboard, service = one(objects, "ConfigMap", "cpushare-dashboard"), one(objects, "Service")
    assert all(item["metadata"]["labels"]["release"] == "prometheus" for item in (monitor, rules, dashboard))
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
    for carried, name in (
        (rules["spec"], "alerts.yaml"),
        (yaml.safe_load(dashboard["data"]["cpushare.json"]), "dashboard.json"),
    ):
        assert carried == yaml.safe_load((render.CHART / "files" / name).read_text())


def test_a_node_pool_reaches_both_cpushare_and_kube_scheduler(tmp_path):
    toleration = "nodePool.tolerations[0].key=pool,nodePool.tolerations[0].value=batch"
    objects = render.render("--set=nodePool.labels.pool=batch", f"--set={toleration}")
    (tmp_path / "config").write_text(mounted_file(one(objects, "Deployment"), "cpushare.yaml"))
    pool = load_config(tmp_path / "config").node_pool
    assert (pool.labels, len(pool.tolerations)) == ({"pool": "batch"}, 1)
    (plugin,) = configuration(objects, "kube-scheduler")["profiles"][0]["pluginConfig"]
    terms = plugin["args"]["addedAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    in_pool = {"key": "pool", "operator": "In", "values": ["batch"]}
    assert terms == {"nodeSelectorTerms": [{"matchExpressions": [in_pool]}]}
