from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from allocator.errors import UserError
from cpushare.cluster_options import Context, Home, Kubeconfig


class Level(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


class Format(StrEnum):
    json = "json"
    text = "text"


def _file(help: str) -> object:
    return Option(help=help, metavar="FILE", show_default=False)


def command(
    config: Annotated[Path | None, _file("The YAML config. Every key has a default.")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Home = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Change nothing; print what would be done if every pod had opted in.")
    ] = False,
    once: Annotated[bool, Option("--once", help="With --dry-run: print one report and exit.")] = False,
    only_namespace: Annotated[
        str | None,
        Option(
            metavar="NAME", help="With --dry-run: report on this namespace, as if it alone were labelled."
        ),
    ] = None,
    standalone: Annotated[
        bool,
        Option("--standalone", help="Our kube-scheduler elects no leader, so do not wait for it to lead."),
    ] = False,
    solver: Annotated[str, Option(help="Any solver that `cpushare solve` takes.")] = "clstm",
    expect_gpu: Annotated[
        bool,
        Option(
            "--expect-gpu", help="Raise an alert if there is no GPU that works. The CPU solves meanwhile."
        ),
    ] = False,
    metrics_address: Annotated[str, Option(help="For /metrics, /healthz and /readyz.")] = "127.0.0.1:9090",
    extender_address: Annotated[
        str, Option(help="For kube-scheduler. Off loopback it needs the next three.")
    ] = "127.0.0.1:8888",
    extender_cert: Annotated[Path | None, _file("The extender's TLS certificate.")] = None,
    extender_key: Annotated[Path | None, _file("Its private key.")] = None,
    extender_client_ca: Annotated[
        Path | None, _file("The authority that signed kube-scheduler's certificate.")
    ] = None,
    webhook_address: Annotated[str, Option(help="For the API server.")] = "127.0.0.1:9443",
    webhook_cert: Annotated[
        Path | None, _file("The webhook's TLS certificate. Without one there is no webhook.")
    ] = None,
    webhook_key: Annotated[Path | None, _file("Its private key.")] = None,
    webhook_self_signed: Annotated[
        bool,
        Option("--webhook-self-signed", help="Make the certificate, and have the API server trust it."),
    ] = False,
    log_level: Level = Level.info,
    log_format: Format = Format.json,
    strategy: Annotated[str, Option(hidden=True)] = "cpushare",  # as replay's --policy
    time_scale: Annotated[float, Option(hidden=True, min=0.001)] = 1.0,
    hostname: Annotated[str | None, Option(hidden=True)] = None,
    scheduler_name: Annotated[str, Option(hidden=True)] = "cpushare",
) -> None:
    """Run the scheduler extender, its controller and its webhook."""
    import os
    import signal
    import socket
    import ssl

    # Until it is ready there is nothing to finish, and a container's first process would ignore SIGTERM.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0))

    from scheduler.commands import serve as serving
    from scheduler.config import load_config
    from scheduler.endpoints.http import Address, server_tls
    from scheduler.support import logs
    from trace_replay.contenders import Contender

    if len({extender_cert is None, extender_key is None, extender_client_ca is None}) > 1:
        raise UserError("--extender-cert, --extender-key and --extender-client-ca go together")
    if (webhook_cert is None) != (webhook_key is None):
        raise UserError("--webhook-cert and --webhook-key go together")
    if webhook_cert and webhook_self_signed:
        raise UserError("give either --webhook-cert or --webhook-self-signed")

    def tls(
        certificate: Path | None, key: Path | None, authority: Path | None = None
    ) -> ssl.SSLContext | None:
        return server_tls(certificate, key, authority) if certificate and key else None

    logs.configure(log_level, log_format == Format.json)
    options = serving.Options(
        config=load_config(config),
        metrics_address=Address.parse(metrics_address, "--metrics-address"),
        extender_address=Address.parse(extender_address, "--extender-address"),
        webhook_address=Address.parse(webhook_address, "--webhook-address"),
        extender_tls=tls(extender_cert, extender_key, extender_client_ca),
        webhook_tls=tls(webhook_cert, webhook_key),
        webhook_self_signed=webhook_self_signed,
        kubeconfig=kubeconfig,
        context=context,
        namespace=namespace,
        standalone=standalone,
        dry_run=dry_run,
        once=once,
        only_namespace=only_namespace,
        solver=solver,
        expect_gpu=expect_gpu,
        strategy=Contender(strategy).strategy(),
        time_scale=time_scale,
        hostname=hostname or socket.gethostname(),
        scheduler_name=scheduler_name,
    )
    serving.serve(options)
