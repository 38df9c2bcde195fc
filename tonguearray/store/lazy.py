"""Goes once the atlas reads its frames through `blocks.piece`."""

from typing import Any

_FRAME_WORTH_A_TASK = 0


def frame_readers(movies: Any) -> dict[str, Any]:
    return {}
