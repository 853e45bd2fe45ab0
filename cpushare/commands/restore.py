from typing import Annotated

from typer import Exit, Option

from cpushare.cluster_options import Context, Home, Kubeconfig


def command(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Home = None,
    only_namespace: Annotated[
        str | None, Option(metavar="NAME", help="Change the pods of this namespace alone.")
    ] = None,
    wait: Annotated[
        float, Option(min=0, metavar="SECONDS", help="Go on for this long while some pods have no room.")
    ] = 0,
    force: Annotated[
        bool, Option("--force", help="cpushare is known to be stopped: do not look at its Lease.")
    ] = False,
    unsealed: Annotated[
        bool, Option("--unsealed", help="Believe original-cpu without its seal, if the key is lost.")
    ] = False,
) -> None:
    """Remove cpushare's gates and give pods their original requests back.

    Pods that do not fit are listed, and the exit status is then 1. So it is if cpushare is
    stopped and a pod that a namespace's label took still waits for a node.
    """
    import asyncio

    from scheduler.commands.restore import restore

    report = asyncio.run(restore(kubeconfig, context, namespace, wait, force, unsealed, only_namespace))
    print(report)
    if not report.complete:
        raise Exit(1)
