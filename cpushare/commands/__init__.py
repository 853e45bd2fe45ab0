"""One module for each command, named after it.

A module's `command` is a function or a group. Modules import the heavy libraries inside their
functions, so that `--help` stays quick.
"""

import importlib
import pkgutil
from collections.abc import Iterable

import typer


def group(package: str, path: Iterable[str], summary: str) -> typer.Typer:
    """Gather the commands of a package."""
    app = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)  # else a group of one command becomes that command
    for found in pkgutil.iter_modules(path):
        command = importlib.import_module(f"{package}.{found.name}").command
        name = found.name.replace("_", "-")
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app
