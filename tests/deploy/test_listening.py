"""The chart's addresses, in a network namespace of the test's own."""

import re
import subprocess
import sys

import pytest
import yaml

from deploy import render

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "--"]
HAS_IPV6 = "import socket; socket.socket(socket.AF_INET6).bind(('::1', 0))"
LISTEN = """
import asyncio, sys, uvloop
from aiohttp import web
from scheduler.endpoints.http import Address, listening

async def main():
    for text in sys.argv[1:]:
        address = Address.parse(text, "--address")
        async with listening("test", web.Application(), address):
            for host in ("127.0.0.1", "::1"):
                await asyncio.open_connection(host, address.port)

uvloop.run(main())
"""


def test_probes_and_the_webhook_are_answered_on_ipv4_and_ipv6_clusters():
    try:
        subprocess.run([*ISOLATED, sys.executable, "-c", HAS_IPV6], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("no network namespace with IPv6 can be made here")
    addresses = re.findall(r"--(?:metrics|webhook)-address=(\S+)", yaml.safe_dump(render.render()))
    assert len(addresses) == 2
    subprocess.run([*ISOLATED, sys.executable, "-c", LISTEN, *addresses], check=True)
