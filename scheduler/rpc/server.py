"""`cpushare grpc`: listen, with health and reflection, until told to stop."""

import logging
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from allocator.errors import UserError
from allocator.formats.answering import Answerer
from allocator.solvers.devices import OnEither, has_gpu
from scheduler.endpoints.http import Address, server_tls
from scheduler.rpc import service
from scheduler.rpc.client import SERVICE

log = logging.getLogger(__name__)

THREADS = 32  # an open reflection stream holds one; further calls wait their turn
MOST_CALLS = 4096
GRACE_SECONDS = 10


class Tls(NamedTuple):
    certificate: Path
    key: Path
    client_authority: Path | None = None

    def credentials(self) -> grpc.ServerCredentials:
        """The files are read for each new connection, so a renewed certificate needs no restart."""
        server_tls(*self)  # gRPC itself would only say that it cannot bind

        def read() -> grpc.ServerCertificateConfiguration:
            pair = self.key.read_bytes(), self.certificate.read_bytes()
            return grpc.ssl_server_certificate_configuration(
                [pair], self.client_authority.read_bytes() if self.client_authority else None
            )

        return grpc.dynamic_ssl_server_credentials(read(), read, self.client_authority is not None)


def serve(address: Address, tls: Tls | None, solver: str, model: Path | None, largest_request: int) -> None:
    with listening(address, tls, solver, model, largest_request):
        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        log.info("listening", extra={"address": str(address), "tls": tls is not None, "solver": solver})
        while not stop.wait(1):  # a signal that one of gRPC's threads receives does not wake this one
            pass
    log.info("stopped")


@contextmanager
def listening(
    address: Address, tls: Tls | None, solver: str, model: Path | None, largest_request: int
) -> Iterator[None]:
    """Calls that are under way when the context ends get time to finish."""
    if not (address.is_loopback or tls):
        raise UserError(f"on {address} the service needs --tls-cert and --tls-key; or keep it on 127.0.0.1")
    credentials = tls.credentials() if tls else None
    answerer = Answerer(solver, model)
    answerer.solver.warm_up()
    if isinstance(answerer.solver, OnEither) and (answerer.solver.forced or has_gpu()):
        answerer.solver.try_gpu()
    options = {
        "grpc.max_receive_message_length": largest_request,
        "grpc.so_reuseport": 0,  # else a second server would silently take half of the calls
    }
    server = grpc.server(
        ThreadPoolExecutor(THREADS),
        [service.handler(answerer)],
        options=list(options.items()),
        maximum_concurrent_rpcs=MOST_CALLS,
    )
    status = health.HealthServicer()
    status.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    reflection.enable_server_reflection([SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    try:
        if credentials:
            server.add_secure_port(str(Address(address.host or "::", address.port)), credentials)
        else:
            server.add_insecure_port(str(address))
    except RuntimeError:
        raise UserError(
            f"cannot listen on {address}: it is in use, or not an address of this machine"
        ) from None
    server.start()
    try:
        yield
    finally:
        status.enter_graceful_shutdown()
        server.stop(GRACE_SECONDS).wait()
