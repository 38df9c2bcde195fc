"""The command line: parse, call one library function, print. Libraries are imported only on use."""

import sys

from tonguearray.cli import contours  # noqa: F401
from tonguearray.cli import import_cine  # noqa: F401
from tonguearray.cli import import_traces  # noqa: F401
from tonguearray.cli import export, prepare  # noqa: F401
from tonguearray.cli import store  # noqa: F401
from tonguearray.cli import reconstruct  # noqa: F401
from tonguearray.cli import atlas, register  # noqa: F401
from tonguearray.cli import demo, report  # noqa: F401
from tonguearray.cli import segment  # noqa: F401
from tonguearray.cli import atlas_uses  # noqa: F401
from tonguearray.cli.app import app
from tonguearray.errors import TongueArrayError


def main() -> None:
    """Run the command line. A user's mistake ends in one message and no traceback."""
    try:
        app(prog_name="tonguearray")
    except (TongueArrayError, OSError) as error:
        sys.exit(f"error: {error}")
