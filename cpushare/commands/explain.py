from typing import Annotated

from typer import Argument, Option

from cpushare.cluster_options import Context, Home, Kubeconfig


def command(
    subject: Annotated[str, Argument(metavar="pod/NAME|node/NAME")],
    namespace: Annotated[
        str | None,
        Option("--namespace", "-n", help="The pod's. Default: the context's, or the only one with it."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with CPU in millicores.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    installed_in: Home = None,
) -> None:
    """Show a pod's or a node's requests, bounds, shares and price, and why a pod waits."""
    import asyncio

    from scheduler.commands import explain as explaining

    answer = asyncio.run(explaining.ask(subject, namespace, installed_in, kubeconfig, context))
    print(explaining.as_json(answer) if as_json else explaining.as_text(answer))
