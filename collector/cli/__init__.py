"""The command line. Each public module here is one command: a thin call to a function of the library."""

import importlib
import pkgutil
import sys
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand

from collector import __version__
from collector.cli._output import report_error, survive_any_terminal
from collector.errors import InputError, WattrigError


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Left to itself, the parser keeps the last of an option's values and drops the others."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and not option.multiple and not getattr(option, "is_flag", False):
                flag = max(option.opts, key=len)
                raise InputError(f"{flag} is given {times} times, and `{ctx.info_name}` takes one. Keep one.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        from collector.cli._progress import showing_log

        with showing_log():
            return super().invoke(ctx)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"wattrig {__version__}")
        raise typer.Exit


def _root(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Show the version."),
) -> None:
    """Counter-and-power datasets from simulators and live servers, and power models from datasets."""


def build_app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    modules = {
        module.name.rstrip("_"): module.name
        for module in pkgutil.iter_modules(__path__)
        if not module.name.startswith("_")
    }
    # Building every command costs as much as a small job, so build only the one asked for.
    is_only_listed = arguments in (["--help"], ["-h"], ["--version"])
    for name in arguments[:1] if arguments and arguments[0] in modules else modules:
        command = importlib.import_module(f"{__name__}.{modules[name]}").command
        register = app.command(name, cls=_Command, short_help=command.__doc__.partition("\n")[0])
        register((lambda: None) if is_only_listed else command)
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    survive_any_terminal()
    try:
        build_app(arguments)(arguments, prog_name="wattrig")
    except WattrigError as error:
        failure = error
    except OSError as error:
        is_bad_path = isinstance(
            error, FileNotFoundError | IsADirectoryError | NotADirectoryError | FileExistsError
        )
        message = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
        failure = (InputError if is_bad_path else WattrigError)(message)
    own_arguments = arguments[: arguments.index("--")] if "--" in arguments else arguments
    report_error(failure, as_json="--json" in own_arguments)
    sys.exit(failure.exit_status)
