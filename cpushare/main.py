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
    except ModuleNotFoundError as error:
        sys.exit(
            f"cpushare: this needs the Python module {error.name}, which is not installed. The chart's image"
            " holds only what serve and restore need with the usual solvers: add packages to it with the"
            " build argument EXTRA_PACKAGES, or install all of cpushare with pip."
        )
