import gzip
import hashlib
import http.server
import signal
import socket
import subprocess
import sys
import threading

import pytest

from allocator.errors import UserError
from tests.support.trace_files import MACHINES, TASKS, an_archive, an_instance, assert_same_jobs
from trace_replay import traces
from trace_replay.traces import Selection
from trace_replay.traces.readers.alibaba import download, fetch

WANTED = an_instance("ins_2", "R2_1", "j_b", start=1120, end=1127)
TABLES = {
    "machine_meta": MACHINES,
    "batch_task": TASKS,
    "batch_instance": an_instance("ins_1", job="j_a") + WANTED,
}
ARCHIVES = {f"{name}.tar.gz": an_archive(name, text) for name, text in TABLES.items()}
SHA256 = {name: hashlib.sha256(data).hexdigest() for name, data in ARCHIVES.items()}
WINDOW = Selection(1050, 100)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removeprefix("/")
        self.server.asked.append(name)
        if name not in ARCHIVES or self.server.broken:
            return self.send_error(503 if self.server.broken else 404)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if self.server.ranges else 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(ARCHIVES[name]) - start))
        self.end_headers()
        self.wfile.write(ARCHIVES[name][start : self.server.cut_at * self.server.asked.count(name)])

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.ranges, server.cut_at, server.broken = [], True, 10**6, False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_tables_are_fetched_once(mirror, tmp_path):
    for _ in range(2):
        assert (
            fetch.fetch(fetch.Source(mirror.url, SHA256), tmp_path, Selection(), instances=False) == tmp_path
        )
    assert sorted(mirror.asked) == names(tmp_path) == ["batch_task.tar.gz", "machine_meta.tar.gz"]
    assert traces.read(tmp_path).workload.job_name == ["j_a", "j_b", "j_c"]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_connection_is_resumed(mirror, tmp_path, ranges):
    mirror.cut_at, mirror.ranges = 30, ranges
    fetch.fetch(fetch.Source(mirror.url, SHA256), tmp_path, Selection(), instances=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == ARCHIVES
    assert len(mirror.asked) > 12


def test_a_streamed_window_stores_only_its_rows_and_replays_like_the_whole(mirror, tmp_path):
    source = fetch.Source(mirror.url, SHA256)
    mirror.cut_at = 70
    window = fetch.fetch(source, tmp_path, WINDOW, instances=True)
    assert names(tmp_path) == ["batch_task.tar.gz", "machine_meta.tar.gz", "window-1050-1150"]
    assert gzip.decompress((window / "batch_instance.csv.gz").read_bytes()).decode() == WANTED
    whole = fetch.fetch(source, tmp_path / "whole", Selection(), instances=True)
    assert_same_jobs(traces.read(window).workload, traces.read(whole, Selection(1100, 1)).workload)


@pytest.mark.parametrize(("name", "kept"), [("batch_task.tar.gz", 1), ("batch_instance.tar.gz", 2)])
def test_a_wrong_checksum_leaves_nothing_of_that_table(mirror, tmp_path, name, kept):
    with pytest.raises(UserError, match=f"{name} has the SHA-256 {SHA256[name]} and should have 000"):
        fetch.fetch(fetch.Source(mirror.url, SHA256 | {name: "0" * 64}), tmp_path, WINDOW, instances=True)
    assert names(tmp_path) == ["batch_task.tar.gz", "machine_meta.tar.gz"][-kept:]


def test_another_file_of_the_same_name_is_not_overwritten(mirror, tmp_path):
    (tmp_path / "machine_meta.tar.gz").write_text("mine")
    with pytest.raises(UserError, match="there already"):
        fetch.fetch(fetch.Source(mirror.url, SHA256), tmp_path, Selection(), instances=False)
    assert (tmp_path / "machine_meta.tar.gz").read_text() == "mine"


def test_a_window_is_fetched_again_only_if_nobody_has_changed_it(mirror, tmp_path):
    for _ in range(2):
        window = fetch.fetch(fetch.Source(mirror.url, SHA256), tmp_path, WINDOW, instances=False)
    (window / "batch_task.csv.gz").write_bytes(edited := gzip.compress(b"mine"))
    with pytest.raises(UserError, match="there already"):
        fetch.fetch(fetch.Source(mirror.url, SHA256), tmp_path, WINDOW, instances=False)
    assert (window / "batch_task.csv.gz").read_bytes() == edited


@pytest.mark.parametrize(("broken", "status", "tries"), [(False, 404, 1), (True, 503, 3)])
def test_only_a_passing_fault_is_tried_again(mirror, tmp_path, broken, status, tries):
    mirror.broken = broken
    with pytest.raises(UserError, match=f"cannot download .*/absent/machine_meta.tar.gz.*{status}"):
        fetch.fetch(fetch.Source(f"{mirror.url}/absent", SHA256), tmp_path, Selection(), instances=False)
    assert (len(mirror.asked), names(tmp_path)) == (tries, [])


def test_the_commands_fetch_a_window_and_describe_it(mirror, tmp_path):
    def cpushare(*arguments):
        command = [sys.executable, "-m", "cpushare", "trace", *arguments]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    sums = tmp_path / "SHA256SUMS"
    sums.write_text("".join(f"{sha256}  {name}\n" for name, sha256 in SHA256.items()))
    window = "--start", "1050", "--duration", "100", "--instances"
    folder = cpushare(
        "fetch", tmp_path / "data", "--mirror", mirror.url, "--checksums", sums, *window
    ).strip()
    assert "batch_instance.csv.gz gives the run times of 1 pods" in cpushare("describe", folder)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_a_fetch_that_is_told_to_end_leaves_no_partial_file(tmp_path, monkeypatch, ending):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(120)
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        command = [sys.executable, "-m", "cpushare", "trace", "fetch", tmp_path, "--mirror", url]
        with (
            subprocess.Popen(command, preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL)) as process,
            silent.accept()[0],
        ):
            assert names(tmp_path)
            process.send_signal(ending)
            process.wait()
    assert names(tmp_path) == []
