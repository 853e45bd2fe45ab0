from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from cpushare.cluster_options import Context, Kubeconfig


def command(
    out: Annotated[Path, Option(metavar="FILE.csv", help="For the pods. Nodes go to FILE.nodes.csv.")],
    duration: Annotated[
        float | None,
        Option(min=1, max=1e8, metavar="SECONDS", help="How long to watch. Default: until Ctrl-C."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    prometheus: Annotated[
        str | None, Option(metavar="URL", help="Read the past from here instead, with any $PROMETHEUS_TOKEN.")
    ] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="How far back to read. Default: 7d.")] = None,
    label: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Read only such series, as of one cluster.")
    ] = None,
    hash_names: Annotated[
        bool, Option("--hash-names", help="Replace the names of pods, jobs, namespaces and nodes.")
    ] = False,
    config: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="The config that serve would have.")
    ] = None,
) -> None:
    """Write a cluster's pods and nodes as a trace for replay and size. It only reads."""
    if prometheus is not None and (duration or kubeconfig or context):
        raise typer.BadParameter("--duration, --kubeconfig and --context are for watching, not --prometheus")
    if prometheus is None and (since or label):
        raise typer.BadParameter("--since and --label need --prometheus")

    from scheduler.config import load_config
    from scheduler.support import logs
    from trace_replay import recording

    rules = load_config(config)
    with recording.Recording(out, rules, hash_names) as files:
        if prometheus is None:
            logs.configure("warning", as_json=False)  # for a watch that is interrupted
            recording.by_watching(files, rules, kubeconfig, context, duration)
        else:
            recording.from_prometheus(files, rules, prometheus, since or "7d", label or ())
