"""Options of the commands that talk to a cluster."""

from pathlib import Path
from typing import Annotated

from typer import Option

Kubeconfig = Annotated[
    Path | None,
    Option(metavar="FILE", help="Default: $KUBECONFIG, ~/.kube/config, or the pod's ServiceAccount."),
]
Context = Annotated[str | None, Option(help="The kubeconfig's context. Default: its current one.")]
Home = Annotated[
    str | None, Option(help="cpushare's own namespace. Default: where it is installed, else kube-system.")
]
