"""A kind cluster behind the interface of the tests' control plane, and the images that it runs."""

import base64
import subprocess

import urllib3
import yaml

from deploy.render import DEPLOY, NAMESPACE
from tests.support.prometheus import start_prometheus
from trace_replay.clusters.binaries import program
from trace_replay.clusters.control_plane.local import ControlPlane

ROOT = DEPLOY.parent
RELEASE = "d2cd383"
RELEASED_IMAGE = f"localhost/cpushare:{RELEASE}"
# The release's own Dockerfile makes 2.1 GB. Its code runs as well on today's packages.
_RELEASED = """
FROM {image}
USER 0
COPY . /released
ENV PYTHONPATH=/released NUMBA_CACHE_DIR=/released/kernels
RUN python -c 'from allocator import solvers; from scheduler.policy import warming; \\
import scheduler.serving; solvers.warm_up(); warming.warm_up()' && chmod -R a+rX /released
USER 65532:65532
"""


class KindPlane(ControlPlane):
    def __init__(self, kubeconfig):
        self.kubeconfig, self.directory, self._token = kubeconfig, kubeconfig.parent, ""
        config = yaml.safe_load(kubeconfig.read_text())
        given = config["clusters"][0]["cluster"] | config["users"][0]["user"]
        self.url, self.files = given["server"], {}
        for name in ("certificate-authority", "client-certificate", "client-key"):
            self.files[name] = str(self.directory / name)
            (self.directory / name).write_bytes(base64.b64decode(given[f"{name}-data"]))
        authority, certificate, key = self.files.values()
        self._http = urllib3.PoolManager(ca_certs=authority, cert_file=certificate, key_file=key, timeout=60)


def unpack_release(folder):
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "--extract", "--directory", folder], input=archive, check=True)
    return folder


def build_released_image(engine, image, release):
    """It is kept, since the release does not change."""
    if not engine.has(RELEASED_IMAGE):
        (release / "Dockerfile").write_text(_RELEASED.format(image=image))
        subprocess.run([engine.name, "build", f"--tag={RELEASED_IMAGE}", release], check=True)


def scrape_the_service(processes, plane):
    """Through the API server, since the cluster's own addresses may be out of this machine's reach."""
    return start_prometheus(
        processes,
        program("prometheus"),
        plane.url.removeprefix("https://"),
        scheme="https",
        metrics_path=f"/api/v1/namespaces/{NAMESPACE}/services/cpushare:metrics/proxy/metrics",
        tls_config=dict(zip(("ca_file", "cert_file", "key_file"), plane.files.values(), strict=True)),
    )
