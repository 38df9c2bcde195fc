"""One groupwise registration: its rounds, how it is cut into tasks, and where their results lie."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tonguearray.atlas.settings import Settings
from tonguearray.grid import Grid
from tonguearray.registration import syn
from tonguearray.registration.field import Field
from tonguearray.registration.pyramid import Image, levels
from tonguearray.registration.similarity import FLOOR
from tonguearray.store import Parts

Turn = int | str  # the number of a pass, or "final"


@dataclass(frozen=True)
class Round:
    """One registration of every subject to the template. A ``fresh`` round forgets the last one's maps.

    ``effort`` is the share of a pair's usual iterations on each level of detail, finest first. Texture
    whose variance is under the ``floor`` hardly counts.
    """

    effort: tuple[float, ...]
    fresh: bool = False
    floor: float = FLOOR

    def run(
        self,
        settings: Settings,
        template: Image,
        image: Image,
        matrix: np.ndarray,
        last: Field,
        base: Field | None = None,
    ) -> Field:
        """Register one image to a template."""
        plan = syn.schedule(levels(template.grid), self.effort)
        return syn.deform(
            *(template, image, matrix, plan),
            start=Field.zero(last.grid) if self.fresh else last,
            base=base,
            metric=settings.metric,
            smoothness=settings.smoothness,
            floor=self.floor,
        )


@dataclass(frozen=True, eq=False)
class Job:
    """What the tasks of one groupwise registration share. Each takes a ``run`` of frames of a ``group``.

    If ``tracked``, the fields are the speakers' own motion, and there are no rounds.
    """

    parts: Parts
    name: str
    grid: Grid
    settings: Settings
    subjects: int
    group: int = 1
    frames: int = 1
    run: int = 1
    labels: tuple[int, ...] = ()
    tracked: bool = False

    @cached_property
    def nodes(self) -> Grid:
        """The nodes of the fields."""
        return levels(self.grid)[0].nodes

    @property
    def groups(self) -> list[slice]:
        """The subjects of each task."""
        return [slice(start, start + self.group) for start in range(0, self.subjects, self.group)]

    @property
    def runs(self) -> list[slice]:
        """The frames of each task."""
        return [slice(start, start + self.run) for start in range(0, self.frames, self.run)]

    def part(self, turn: Turn, run: int, group: int | str = "mean") -> str:
        """Return the name of a task's part, or of a run's sum. With one group, its task makes the sum too."""
        return f"{self.name}/{turn}/{run}/{group if self.subjects > self.group else 'mean'}"

    def mean(self, key: str, frames: range | None = None) -> np.ndarray:
        """Return one of the arrays of the final mean, for some consecutive frames or for all."""
        return self._rows(key, frames or range(self.frames), "mean")

    def fields(self, frames: range, group: int) -> np.ndarray:
        """Return the ``(frame, subject, ...)`` steps from the templates to each subject of a group."""
        return self._rows("fields", frames, group)

    def _rows(self, key: str, frames: range, group: int | str) -> np.ndarray:
        pieces = []
        for run in range(frames[0] // self.run, frames[-1] // self.run + 1):
            ends = np.clip([frames.start - run * self.run, frames.stop - run * self.run], 0, self.run)
            pieces.append(self.parts.rows(self.part("final", run, group), key, *ends.tolist()))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
