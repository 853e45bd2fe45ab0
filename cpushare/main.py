import sys

from allocator.errors import UserError
from cpushare import commands


def main() -> None:
    app = commands.group(
        commands.__name__, commands.__path__, "Divide each Kubernetes node's CPU among its pods by utility."
    )
    try:
        app(prog_name="cpushare")
    except (UserError, OSError) as error:
        sys.exit(f"cpushare: {error}")
