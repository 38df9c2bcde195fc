"""What surrounds a long command: its cluster, and its progress."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def session(cluster: str | None = None) -> Iterator[None]:
    """Run the block on ``cluster`` (or on threads), with bars on a terminal and plain lines in a log."""
    from tonguearray.tasks import reporting

    with ExitStack() as stack:
        if cluster is not None:
            from tonguearray.cluster import connect

            stack.enter_context(connect(cluster))
        stack.enter_context(reporting(_Bars(stack) if sys.stderr.isatty() else _Lines()))
        yield


class _Bars:
    """One bar for the work in hand."""

    def __init__(self, stack: ExitStack) -> None:
        from rich.console import Console
        from rich.progress import Progress

        progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self.progress = stack.enter_context(progress)
        self.bar = self.progress.add_task("", visible=False)
        self.label = ""

    def __call__(self, label: str, done: int, total: int) -> None:
        from rich.markup import escape

        if label != self.label:
            self.label = label
            self.progress.reset(self.bar, description=escape(label), visible=True)
        self.progress.update(self.bar, completed=done, total=total)


class _Lines:
    """A line when each piece of work starts, and now and then while it lasts."""

    def __init__(self) -> None:
        self.label = ""
        self.start = self.printed = time.monotonic()

    def __call__(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if label != self.label or now - self.printed > _SECONDS_BETWEEN_LINES:
            share = f": {done} of {total} tasks" if label == self.label else ""
            print(f"[{now - self.start:4.0f} s] {label}{share}", file=sys.stderr, flush=True)
            self.label, self.printed = label, now
