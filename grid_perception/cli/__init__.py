"""The `grid-perception` command line.

Each public module NAME is one command. It defines either `run_NAME`, whose docstring is the help text,
with optional `COMMAND_OPTIONS` for `Typer.command`, or a Typer `app` of subcommands. Modules import
their dependencies inside functions, which keeps `--help` fast.
"""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys

import typer

from grid_perception.core.errors import UserError
from grid_perception.core.heap import configure_heap_retention
from grid_perception.core.text import escape_control_characters


def build_app(arguments: list[str]) -> typer.Typer:
    """Build the Typer app with only the command named in `arguments[0]`, or with all if none is named."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(help="Inspect substations and power lines from camera images.")(lambda: None)
    names = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    if arguments and arguments[0] in names:
        names = [arguments[0]]
    for name in names:
        module = importlib.import_module(f"{__name__}.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            options = getattr(module, "COMMAND_OPTIONS", {})
            app.command(name, **options)(getattr(module, f"run_{name}"))
    return app


def main() -> None:
    """Run the command in `sys.argv`. A UserError is printed without a traceback, with exit status 2."""
    configure_heap_retention()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Otherwise OpenBLAS busy-waits on every core.
    try:
        build_app(sys.argv[1:])(prog_name="grid-perception")
    except UserError as error:
        print(f"error: {escape_control_characters(str(error))}", file=sys.stderr)
        sys.exit(2)
