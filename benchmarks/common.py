"""What the benchmarks share: where the public data is, a clock, and tables."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

DATA = Path(os.environ.get("TONGUEARRAY_DATA", Path(__file__).parents[2] / "shared" / "data"))


def cpu_time(job: Callable[[], Any]) -> tuple[Any, float]:
    """The job's result, and the CPU seconds that all threads of this process spent on it."""
    start = time.process_time()
    result = job()
    return result, time.process_time() - start


def table(rows: list[dict[str, Any]]) -> None:
    """Print rows as a Markdown table."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    print("| " + " | ".join(columns) + " |\n|" + "---|" * len(columns))
    for row in rows:
        print("| " + " | ".join(_cell(row.get(name, "")) for name in columns) + " |")
    print(flush=True)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
