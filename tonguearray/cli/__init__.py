"""The command line: parse, call one library function, print. Libraries are imported only on use."""

import gc
import importlib
import io
import os
import pkgutil
import sys
import warnings

import click

from tonguearray.cli.app import app
from tonguearray.errors import TongueArrayError, TongueArrayWarning
from tonguearray.store.inputs import one_command

for _module in pkgutil.iter_modules(__path__):  # each adds its commands to the tree as it is imported
    importlib.import_module(f"{__name__}.{_module.name}")


def run() -> None:
    """Run the command line as a process of its own."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # tasks use one, and idle ones spin as they start
    gc.set_threshold(100_000)  # imports and figures make many lasting objects, which each search would walk
    try:
        main()
    finally:
        gc.freeze()  # or Python would search all libraries for garbage on its way out


def main() -> None:
    """Run the command line. A user's mistake ends in one message and no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows writes logs in a code page that lacks Ł and IPA
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(action="always", category=TongueArrayWarning), one_command():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            sys.exit(app(prog_name="tonguearray", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)  # as shells report Ctrl-C
    except (TongueArrayError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError as error:
        sys.exit(
            f"error: There is not enough memory. {error} Check the sizes that `tonguearray info` shows, or "
            "work on fewer subjects or frames."
        )
