"""The `raenv` command. Each command imports what it needs only when it runs."""

import contextlib
import io
import os
import sys
import warnings
from collections.abc import Iterator

import typer

from raenv.cli import commands
from raenv.utils.errors import UsageError


@contextlib.contextmanager
def _enable_safe_path() -> Iterator[None]:
    """Set PYTHONSAFEPATH, so that workers omit the working directory from `sys.path`."""
    previous_value = os.environ.get("PYTHONSAFEPATH", "")
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        os.environ["PYTHONSAFEPATH"] = previous_value


@_enable_safe_path()
def main() -> None:
    """Run the command. A usage error prints one line, without a traceback, and exits with 2."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    for stream in (sys.stdout, sys.stderr):  # a Windows pipe has no Greek letters
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        sys.exit(commands.app(sys.argv[1:] or ["--help"], "raenv", standalone_mode=False))
    except (UsageError, OSError) as error:
        message = str(error)
    except typer.TyperException as error:
        message = " ".join(getattr(error, "format_message", error.__str__)().split())
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
