from pathlib import Path
from typing import Annotated

from typer import Option

from allocator.errors import UserError


def command(
    address: Annotated[
        str, Option(help="Off loopback it needs --tls-cert and --tls-key.")
    ] = "127.0.0.1:50051",
    solver: Annotated[str, Option(help="Any solver that `cpushare solve` takes.")] = "clstm",
    model: Annotated[Path | None, Option(help="A model from `cpushare train`.")] = None,
    tls_cert: Annotated[Path | None, Option(help="The server's certificate, in PEM.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its private key.")] = None,
    tls_client_ca: Annotated[
        Path | None, Option(help="Accept only clients that this authority signed.")
    ] = None,
    max_request_mib: Annotated[int, Option(min=1, max=1024, help="Larger requests are refused.")] = 16,
) -> None:
    """Serve the allocator over gRPC, with health checks and reflection."""
    if (tls_cert is None) != (tls_key is None) or (tls_client_ca and not tls_cert):
        raise UserError("--tls-cert and --tls-key go together, and --tls-client-ca needs both")

    from scheduler.endpoints.http import Address
    from scheduler.rpc import server
    from scheduler.support import logs

    logs.configure("info", as_json=True)
    tls = server.Tls(tls_cert, tls_key, tls_client_ca) if tls_cert and tls_key else None
    server.serve(Address.parse(address, "--address"), tls, solver, model, max_request_mib << 20)
