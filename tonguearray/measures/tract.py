"""The vocal tract's measures, from masks of the regions around it. docs/measures.md defines each one."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

from tonguearray.cine.gridlines import LINES, ZONES, Lines
from tonguearray.cine.marks import MARKS, checked_marks
from tonguearray.cine.midsagittal import in_plane
from tonguearray.cine.regions import Masks, Midsagittal, Regions
from tonguearray.cine.speakers import Speaker, find_speakers, speakers_of
from tonguearray.errors import InputError
from tonguearray.measures.gaps import across, steadied, walls
from tonguearray.tasks import compute, task

Measures = dict[str, np.ndarray]

# Which of a speaker's tissue is velum, and where the dark rear wall lies, another's tracing cannot tell.
NOT_BORROWED = ("velum_opening", "root_degree", "root_place")
_REACH = 0.3  # how far from the midline a wall is sought, in depths of the mouth
_AS_NARROW = 0.5  # mm; a constriction's place is the middle of the stretch that is this near to its narrowest
_SPECK = 60.0  # mm²; a lip or a tongue is larger


def measure_tract(masks: Masks, marks: pd.DataFrame | None, regions: Regions | None) -> tuple[dict, Measures]:
    """Return the measures of each run of frames, and those of whole subjects, which are NaN without masks."""
    cine, speakers = masks.cine, find_speakers(masks, regions)
    borrowed = np.broadcast_to(cine.get("borrowed", False), cine.sizes["subject"])
    marked = _marked_places(masks, speakers, _marked_points(cine, marks))
    layouts = {n: speaker.tract.layout(marked[n]) for n, speaker in speakers.items()}
    runs, tasks = [span for own in masks.spans.values() for span in own], []
    for span in runs:
        n = span.subject
        given = masks.cuts[n], masks.read(span), masks.read(span, "tissue")
        where = masks.frames(span) - span.start, span.stop - span.start
        tasks.append(task(_of_run, speakers[n], layouts[n], borrowed[n], where, *given))
    found = dict(zip(runs, compute(tasks, label="Measuring the airway"), strict=True))
    count = cine.sizes["subject"]
    usual, zones = np.full((2, count, LINES, 2), np.nan), np.full((2, count, len(ZONES)), np.nan)
    length = np.full(count, np.nan)
    for n, (places, own) in layouts.items():
        total, seen = (sum(found[span].pop(name) for span in masks.spans[n]) for name in ("total", "seen"))
        usual[:, n] = total / np.where(2 * seen > masks.movies[n].traced.size, seen, np.nan)[..., None]
        length[n], zones[:, n] = places[-1], own.T
    names = ("roof", "floor", "tract_length", "zone_start", "zone_end")
    return found, dict(zip(names, (*usual, length, *zones), strict=True))


def _marked_points(cine: xr.Dataset, marks: pd.DataFrame | None) -> dict[str, dict[str, np.ndarray]]:
    """Each marked subject's points in LPS mm. Without a table, those that came with an atlas's tracing."""
    subjects = cine["subject"].values.tolist()
    if marks is None:
        if "mark_position" not in cine:
            return {}
        names = cine["mark"].values.tolist()
        rows = zip(subjects, cine["mark_position"].values, strict=True)
        return {name: dict(zip(names, own, strict=True)) for name, own in rows if np.isfinite(own).all()}
    found: dict[str, dict[str, np.ndarray]] = {}
    for (subject, point), rows in checked_marks(marks, subjects=subjects).groupby(["subject", "point"]):
        found.setdefault(str(subject), {})[str(point)] = rows[["x", "y", "z"]].to_numpy(float).mean(axis=0)
    return found


def _marked_places(
    masks: Masks, speakers: dict[int, Speaker], points: dict[str, dict[str, np.ndarray]]
) -> dict[int, dict[str, float]]:
    """Where the marks are along each tract. A speaker that lacks one takes the others' median."""
    tasks = {
        n: task(
            _places, speakers[n], movie.name, points[movie.name], masks.cuts[n], masks.read(masks.spans[n][0])
        )
        for n, movie in masks.movies.items()
        if movie.name in points
    }
    names = speakers_of(masks.cine)
    own = pd.DataFrame(compute([*tasks.values()]), names[[*tasks]], dtype=float).groupby(level=0).median()
    usual = own.median().to_dict()
    ordered = [usual[mark] for mark in MARKS if mark in usual]
    if (np.diff(ordered) <= 0).any() or usual.get("larynx", 1) < 1:
        raise InputError(f"From front to back, the marks must be in the order {', '.join(MARKS)}.")
    places = own.fillna(usual).to_dict("index")
    return {n: places.get(names[n], usual) for n in speakers}


def _places(
    speaker: Speaker, name: str, points: dict[str, np.ndarray], cut: Midsagittal, masks: np.ndarray
) -> dict[str, float]:
    pose = speaker.pose(cut, cut.shares(speaker.groups, masks))
    flat = {mark: (in_plane(point, cut.plane) - pose.shift) @ pose.matrix.T for mark, point in points.items()}
    return speaker.tract.place_of(flat, name)


def _of_run(
    speaker: Speaker,
    layout: tuple[np.ndarray, np.ndarray],
    borrowed: bool,
    where: tuple[np.ndarray, int],
    cut: Midsagittal,
    masks: np.ndarray,
    tissue: np.ndarray | None,
) -> Measures:
    """Measure a run. ``where`` has the rows of its frames that have masks, and its length."""
    (places, zones), (rows, count), tract = layout, where, speaker.tract
    shares = cut.shares(speaker.groups, masks)
    lower, upper, rear = _without_specks(shares[0], cut.pixel), *shares[1:]
    if tissue is not None and tissue.any():
        solid = cut.of(tissue) / 255
    else:  # a light blur takes the staircase out of masks that have no edges from the images
        solid = ndimage.gaussian_filter(lower + upper + rear, (0, 0.5, 0.5))
    pose, reach = speaker.pose(cut, shares), _REACH * tract.depth
    roof, floor = both = walls(tract.airway.lines(places), reach, cut, pose, upper + rear, lower, solid)
    # The upper lip is measured against the lower lip alone, and the palate against the tongue alone.
    lips = int(places.searchsorted(zones[0, 1], "right"))
    front, back = (across(roof[:, part], floor[:, part]) for part in (np.s_[:lips], np.s_[lips:]))
    airway = np.hstack([front, steadied(back)])
    whole = np.asarray(upper.any(axis=(1, 2)) & rear.any(axis=(1, 2)))
    # Around the uvula, a line that finds one of the two untraced would go on to the other.
    airway[np.ix_(~whole, np.abs(places / tract.uvula - 1) < 0.2)] = np.nan
    found = {"airway": airway}
    for zone, (start, end) in zip([*ZONES][1:], zones[1:], strict=True):
        inside = (places >= start) & (places <= end) & (end > start)
        found[f"{zone}_degree"], found[f"{zone}_place"] = _narrowest(airway[:, inside], places[inside])

    def least(lines: Lines, other: np.ndarray) -> np.ndarray:
        return np.fmin.reduce(across(*walls(lines, reach, cut, pose, upper, other, solid)), axis=1)

    # Where the second lines find the lip a whole pixel nearer, the first ones have missed it.
    first, second = (least(lines, lower) for lines in tract.lip_lines(zones[0]))
    found["lip_aperture"] = np.where(first < second + cut.pixel, first, np.fmin(first, second))
    found["velum_opening"] = least(tract.port_lines(), rear)
    if borrowed:
        airway[:, places > zones[2, 1]] = np.nan
        found |= dict.fromkeys(NOT_BORROWED, np.full(len(masks), np.nan))
    for key, values in found.items():
        found[key] = np.full((count, *values.shape[1:]), np.nan, np.float32)
        found[key][rows] = values
    points = pose(np.stack([both.real, both.imag], axis=-1))
    return found | {"total": np.nansum(points, axis=1), "seen": np.isfinite(both).sum(axis=1)}


def _narrowest(gaps: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's least gap, and the centre of the one stretch around it that is about as narrow."""
    if not len(places):
        return np.full(len(gaps), np.nan), np.full(len(gaps), np.nan)
    least = np.fmin.reduce(gaps, axis=1)
    weights = np.nan_to_num(least[:, None] + _AS_NARROW - gaps).clip(0)
    stretch = (weights == 0).cumsum(axis=1)
    weights *= stretch == np.take_along_axis(stretch, weights.argmax(axis=1)[:, None], axis=1)
    return least, (weights * places).sum(axis=1) / np.where(np.isnan(least), np.nan, weights.sum(axis=1))


def _without_specks(shares: np.ndarray, pixel: float) -> np.ndarray:
    """A region's shares ``(frame, row, column)``, less its stray specks, which would look like contact."""
    within_frames = np.pad(np.ones((1, 3, 3), bool), ((1, 1), (0, 0), (0, 0)))
    parts, _ = ndimage.label(shares > 0.4, within_frames)
    areas = np.bincount(parts[parts > 0], minlength=1) * pixel**2
    specks = (areas > 0) & (areas < _SPECK)
    return shares * ~specks[parts] if specks.any() else shares
