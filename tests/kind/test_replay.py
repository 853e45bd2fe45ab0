"""`cpushare replay --cluster kind`, from a wheel outside the checkout."""

import json
import math
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.cluster import wait_for
from tests.support.kind import ROOT, KindPlane, scrape_the_service
from tests.support.prometheus import DASHBOARD
from tests.support.wheel import install_wheel
from trace_replay.clusters.control_plane.processes import Processes

pytestmark = [pytest.mark.kind, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return install_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def replay(engine, installed, tmp_path):
    """Starts the command in `tmp_path`, and checks at its end that it has left nothing."""
    log, scratch = tmp_path / "log", tmp_path / "scratch"
    scratch.mkdir()
    if (ROOT / "wheels").exists():
        (tmp_path / "wheels").symlink_to(ROOT / "wheels")

    def things():
        listings = ["ps", "--all", "--quiet"], ["images", "--format={{.Tag}}", "localhost/cpushare"]
        return [set(subprocess.check_output([engine.name, *words]).split()) for words in listings]

    @contextmanager
    def start(*options):
        command = [sys.executable, "-m", "cpushare", "replay", "--cluster=kind", *options]
        environment = os.environ | {"PYTHONPATH": str(installed), "TMPDIR": str(scratch)}
        before = things()
        with (
            log.open("w") as output,
            subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=output, stderr=output) as process,
        ):
            try:
                yield process
                process.wait()
            finally:
                process.terminate()
                process.wait()
                print(log.read_text())
        assert things() == before
        assert not list(scratch.glob("cpushare-*"))

    return start


def test_it_beats_stock_while_prometheus_fills_the_dashboard(replay, tmp_path):
    options = "--max-pods=300", "--load=1.4", "--policy=stock", "--policy=cpushare", "--check"
    with replay(*options) as process, Processes() as processes:
        said = (tmp_path / "log").read_text
        wait_for(lambda: "Upgrading the chart" in said() or process.poll() is not None, said, 1000, every=1)
        (kubeconfig,) = tmp_path.glob("scratch/cpushare-*/kubeconfig")
        query = scrape_the_service(processes, KindPlane(kubeconfig))
        lacking = set(DASHBOARD)

        def ended():
            for expression in DASHBOARD:
                found = query(expression)
                assert all(math.isfinite(value) for _, value in found), (expression, found)
                if found:
                    lacking.discard(expression)
            return process.poll() is not None

        wait_for(ended, said, 300, every=3)
    assert process.returncode == 0
    assert not lacking
    assert json.loads((tmp_path / "out/results.json").read_text())["policies"]["cpushare"]["resizes"] > 0


def test_ctrl_c_removes_a_cluster_that_is_half_made(replay, image, tmp_path):
    with replay(f"--cpushare-image={image}", "--max-pods=60") as process:
        said = (tmp_path / "log").read_text
        wait_for(lambda: " s  " in said().partition("Making the kind cluster")[2], said)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
