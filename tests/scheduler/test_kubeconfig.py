"""A kubeconfig means what it means to kubectl. Servers on loopback show what each of the two sends."""

import asyncio
import json
import os
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

from allocator.errors import UserError
from scheduler.kube import ApiError, Client, credentials
from trace_replay.clusters.binaries import program
from trace_replay.clusters.control_plane.certificates import loopback_key_pair

PLUGIN = """#!/bin/sh
echo $KUBERNETES_EXEC_INFO >> "$0.calls"
while [ -e "$0.held" ]; do sleep 0.02; done
cat "$0.reply" || { echo "your login has lapsed" >&2; exit 3; }
"""


@pytest.fixture
async def server(tmp_path, monkeypatch):
    """Answers with the path and the identity that it was given. Its authority is `ca.crt`."""
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path / "cache"))

    async def echo(request):
        sent = [(key.lower(), value) for key, value in request.headers.items()]
        certificate = request.transport.get_extra_info("peercert")
        seen = {
            "path": request.path,
            "identity": sorted(pair for pair in sent if pair[0].startswith(("authorization", "impersonate"))),
            "certificate": certificate and certificate["subject"],
        }
        return web.json_response(seen, status=401 if "refuse" in request.path else 200)

    own, clients = loopback_key_pair(tmp_path, "ca"), loopback_key_pair(tmp_path, "client")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=clients.certificate)
    tls.verify_mode = ssl.CERT_OPTIONAL
    tls.load_cert_chain(own.certificate, own.key)
    runner = web.ServerRunner(web.Server(echo))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    yield f"https://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


def write(path, server, name, user=None, **replaced):
    cluster = {"server": server, "certificate-authority": "../" * (path.parent.name == "below") + "ca.crt"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "users": [{"name": name, "user": user or {"token": path.name}}],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(config | replaced))
    return path


def plugin(folder, seconds=None, **status):
    """A user who logs in with a program beside the kubeconfig."""
    (folder / "login").write_text(PLUGIN)
    (folder / "login").chmod(0o755)
    version = "client.authentication.k8s.io/v1"
    if seconds:
        status["expirationTimestamp"] = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
    reply = {"apiVersion": version, "kind": "ExecCredential", "status": status}
    (folder / "login.reply").write_text(json.dumps(reply))
    return {"exec": {"apiVersion": version, "command": "./login", "interactiveMode": "Never"}}


async def both_send():
    """What cpushare sends, which must be what kubectl does."""
    kubectl = await asyncio.create_subprocess_exec(
        program("kubectl"), "get", "--raw", "/x", stdout=asyncio.subprocess.PIPE
    )
    theirs = json.loads((await kubectl.communicate())[0])
    async with Client() as client:
        ours = await client.get("/x", dict)
    assert ours == theirs
    return ours


async def token(client):
    return dict((await client.get("/x", dict))["identity"])["authorization"].removeprefix("Bearer ")


@pytest.mark.parametrize(
    ("files", "user"),
    [
        ("staging production", "staging"),
        ("empty missing  below/deep staging", "deep"),
        ("unset production staging", "production"),
        ("pointer production staging", "staging"),
        ("namesake staging", "namesake"),
    ],
)
async def test_of_a_list_of_files_the_first_to_say_something_decides(
    server, tmp_path, monkeypatch, files, user
):
    for name in ("staging", "production", "below/deep"):
        write(tmp_path / name, server, name)
    write(tmp_path / "unset", server, "unset", **{"current-context": ""})
    write(tmp_path / "namesake", server, "staging", clusters=None, contexts=[])
    (tmp_path / "pointer").write_text("current-context: staging")
    (tmp_path / "empty").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files.split(" ")))
    assert (await both_send())["identity"] == [["authorization", f"Bearer {user}"]]


@pytest.mark.parametrize(
    "user",
    [
        {
            "token": "t",
            "as": "ann",
            "as-uid": "7",
            "as-groups": ["a", "b"],
            "as-user-extra": {"x/y": ["1", "2"]},
        },
        {"token": "stale", "tokenFile": "token"},
        {"token": "", "tokenFile": "token", "exec": None},
        {"username": "ann", "password": "secret"},
        {"client-certificate": "client.crt", "client-key": "client.key", "client-key-data": ""},
        "token from a plugin",
        "certificate from a plugin",
        "token beside a plugin",
    ],
    ids=str,
)
async def test_the_user_is_the_one_that_kubectl_would_be(server, tmp_path, monkeypatch, user):
    (tmp_path / "token").write_text("from-a-file\n")
    if user == "certificate from a plugin":
        pem = {"clientCertificateData": "client.crt", "clientKeyData": "client.key"}
        user = plugin(tmp_path, **{key: (tmp_path / name).read_text() for key, name in pem.items()})
    elif isinstance(user, str):
        user = plugin(tmp_path, token="granted") | ({"token": "own"} if "beside" in user else {})
    monkeypatch.setenv("KUBECONFIG", str(write(tmp_path / "config", server, "a", user)))
    sent = await both_send()
    assert sent["identity"] or sent["certificate"]


async def test_a_plugin_is_told_of_the_cluster_as_kubectl_tells_it(server, tmp_path, monkeypatch):
    user = plugin(tmp_path, token="granted")
    user["exec"]["provideClusterInfo"] = True
    monkeypatch.setenv("KUBECONFIG", str(write(tmp_path / "config", server, "a", user)))
    await both_send()
    theirs, ours = map(json.loads, (tmp_path / "login.calls").read_text().splitlines())
    assert theirs["spec"]["cluster"].pop("config") is None
    assert ours == theirs


async def test_a_plugin_that_fails_stops_the_command_with_its_message(server, tmp_path):
    config = write(tmp_path / "config", server, "a", plugin(tmp_path, token="granted"))
    (tmp_path / "login.reply").unlink()
    with pytest.raises(UserError, match=r"(?s)status 3.*your login has lapsed"):
        await Client(config).__aenter__()


async def test_a_plugin_runs_again_only_for_a_refusal_or_near_expiry_and_holds_up_no_request(
    server, tmp_path, monkeypatch
):
    monkeypatch.setattr(credentials, "RELOAD_SECONDS", 0)
    now = [datetime.now(UTC).timestamp()]
    monkeypatch.setattr("time.time", lambda: now[0])
    async with Client(write(tmp_path / "config", server, "a", plugin(tmp_path, 100, token="1"))) as client:
        plugin(tmp_path, 100, token="2")
        assert [await token(client) for _ in range(5)] == ["1"] * 5
        with pytest.raises(ApiError, match="401"):
            await client.get("/refuse", dict)
        assert await token(client) == "2"

        plugin(tmp_path, 1000, token="3")
        (tmp_path / "login.held").touch()
        now[0] += 90
        assert [await token(client) for _ in range(5)] == ["2"] * 5
        (tmp_path / "login.held").unlink()
        now[0] += 20
        assert await token(client) == "3"
    assert len((tmp_path / "login.calls").read_text().splitlines()) == 3


async def test_a_running_command_stays_with_its_cluster_when_the_files_change(server, tmp_path, monkeypatch):
    first, second = (write(tmp_path / name, f"{server}/{name}", name) for name in ("staging", "production"))
    monkeypatch.setenv("KUBECONFIG", f"{first}:{second}")
    async with Client() as client:
        write(first, f"{server}/staging", "staging", {"token": "new"}, **{"current-context": "production"})
        with pytest.raises(ApiError):
            await client.get("/refuse", dict)
        assert await token(client) == "new" and (await client.get("/x", dict))["path"] == "/staging/x"

        write(first, f"{server}/production", "staging")
        with pytest.raises(ApiError):
            await client.get("/refuse", dict)
        with pytest.raises(ApiError, match="no longer names"):
            await client.get("/x", dict)


@pytest.mark.parametrize(
    "text", [None, "", "a: [", "- 1", "current-context: gone\ncontexts: []", "users: [{name: a}, {name: a}]"]
)
def test_a_missing_or_broken_kubeconfig_is_named(tmp_path, text):
    if text is not None:
        (tmp_path / "config").write_text(text)
    with pytest.raises(UserError, match=str(tmp_path)):
        Client(tmp_path / "config")
