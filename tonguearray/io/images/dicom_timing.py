"""The order and times of each slice's DICOM pictures, from whichever timing tags the scanner filled in."""

import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.images.dicom_series import Stack, place

_DAY = 86_400
_CLOCKS = ("clock", "reference_clock", "content_clock")
_TIMES = ("trigger", "offset", *_CLOCKS)
_TICKS = (1, 0.1, 0.01, 0.0025, 0.001)  # seconds to which scanners round their clocks
# The tags that may tell a slice's pictures apart, best first. Of two, the first tells the repeats apart.
_ORDERS = (
    *((name,) for name in ("trigger", "offset", "rank", "clock", "reference_clock")),
    *((name, "trigger") for name in ("rank", "clock", "acquisition")),
    *((name,) for name in ("phase", "acquisition", "content_clock")),
)

_Tags = dict[str, list[np.ndarray]]  # for each tag that all pictures have, its values in each slice
_Timing = tuple[np.ndarray | None, tuple[str, ...]]  # the frames' times if known, and what was assumed


def in_time(slices: list[Stack], source: str) -> _Timing:
    """Sort each slice's pictures. A frame's time is the mean over the slices, whose triggers differ."""
    if max(map(len, slices)) == 1:
        return None, ()
    if not (keys := _order(tags := _tags(slices))):
        raise InputError(
            f"{source}: no trigger time, acquisition time or time point tells the images of one slice apart, "
            f"such as {max(slices, key=len)[0].path}, so their order is unknown. Export them with these tags."
        )
    for k, pictures in enumerate(slices):
        slices[k] = [pictures[i] for i in np.lexsort([tags[key][k] for key in keys[::-1]])]
    tags = _tags(slices)
    if len(keys) == 2:
        return _repeats(slices, tags, keys[0], source)
    for name in tags.keys() & _TIMES:
        tags[name] = [_evened(values) for values in tags[name]]
    pauses = keys[0] == "content_clock" or _equal_runs(tags.get("trigger"))  # so a gap is no lost file
    _check_complete(slices, [np.arange(len(own)) for own in slices] if pauses else tags[keys[0]], source)
    return _times(tags)


def _tags(slices: list[Stack]) -> _Tags:
    names = slices[0][0].stamps
    tags = {name: [np.array([p.stamps[name] for p in own], float) for own in slices] for name in names}
    tags = {name: values for name, values in tags.items() if not np.isnan(np.concatenate(values)).any()}
    for name in tags.keys() & _CLOCKS:  # a scan may run past midnight
        tags[name] = [values + _DAY * (values < values.max() - _DAY / 2) for values in tags[name]]
    return tags


def _order(tags: _Tags) -> tuple[str, ...]:
    """Choose the tags to sort by, or none if no choice tells all pictures of a slice apart."""

    def distinct(keys: tuple[str, ...]) -> bool:
        rows = (list(zip(*values, strict=True)) for values in zip(*map(tags.__getitem__, keys), strict=True))
        return all(len(set(row)) == len(row) for row in rows)

    usable = [keys for keys in _ORDERS if set(keys) <= set(tags) and distinct(keys)]
    if ("trigger",) in usable and ("clock",) in usable and _restarts(tags["trigger"][0], tags["clock"][0]):
        usable.remove(("trigger",))
    if ("trigger",) in usable and ("rank", "trigger") in usable and ("rank",) not in usable:
        triggers = [t[np.lexsort([t, rank])] for t, rank in zip(tags["trigger"], tags["rank"], strict=True)]
        if _equal_runs(triggers):  # repeats, whose triggers happen to differ a little
            return "rank", "trigger"
    return next(iter(usable), ())


def _restarts(trigger: np.ndarray, clock: np.ndarray) -> bool:
    """Tell a real-time series, whose trigger time follows the clock but restarts at each beat."""
    steps, elapsed = np.diff(trigger[np.argsort(clock)]), np.diff(np.sort(clock))
    return bool((steps <= 0).any() and np.mean(np.isclose(steps, elapsed, rtol=0.2)) >= 0.5)


def _equal_runs(triggers: list[np.ndarray] | None) -> bool:
    """Tell whether the trigger time starts again, after the same number of phases each time."""
    runs = [np.split(values, np.flatnonzero(np.diff(values) < 0) + 1) for values in triggers or ()]
    return bool(runs) and len(runs[0]) > 1 and len({len(run) for own in runs for run in own}) == 1


def _repeats(slices: list[Stack], tags: _Tags, key: str, source: str) -> _Timing:
    """Put repeats of triggered phases one after another, each at its own time if the clock gives that."""
    repeats = [np.unique(values, return_inverse=True)[1] for values in tags[key]]
    triggers = tags["trigger"]
    steps = np.concatenate([np.diff(values) for values in triggers])
    cycle = max(map(np.ptp, triggers)) + np.median(steps[steps > 0] if (steps > 0).any() else 1)
    joined = [trigger + cycle * repeat for trigger, repeat in zip(triggers, repeats, strict=True)]
    _check_complete(slices, joined, source)
    if "clock" in tags:
        starts = [c[np.searchsorted(r, r)] - c[0] for c, r in zip(tags["clock"], repeats, strict=True)]
        time = np.mean(starts, axis=0) + np.mean(triggers, axis=0)
        if (np.diff(time) > 0).all():
            return time.round(6), ("repeats of triggered DICOM phases make one movie",)
    note = "repeats of triggered DICOM phases follow one another without a pause"
    return np.mean(joined, axis=0).round(6), (note,)


def _times(tags: _Tags) -> _Timing:
    """Take the times from the best tag that rises from frame to frame in every slice."""
    rising = [name for name in _TIMES if name in tags and all((np.diff(v) > 0).all() for v in tags[name])]
    best = next(iter(rising), None)
    if best in (None, "content_clock") and "step" in tags and (step := tags["step"][0][0]) > 0:
        return np.arange(len(tags["step"][0])) * step, ()
    if best is None:
        return None, ()
    time = np.mean([values - values[0] * (best in _CLOCKS) for values in tags[best]], axis=0).round(6)
    return time, ("a frame was taken at its DICOM ContentTime (--frame-rate)",) * (best == "content_clock")


def _evened(values: np.ndarray) -> np.ndarray:
    """Undo the rounding of evenly spaced times by a clock whose tick is about a frame long, or longer.

    At 80 frames a second, a clock of 10 ms steps by 10, 10, 10 and 20 ms, though no frame is missing.
    """
    steps = np.diff(values).round(6)
    tick = next((tick for tick in _TICKS if np.allclose(steps / tick, np.rint(steps / tick))), 0)
    if steps.size < 3 or not 0 <= steps.min() <= tick or not np.isclose(np.ptp(steps), tick):
        return values
    rare = min(np.sum(steps == steps.min()), np.sum(steps == steps.max()))
    if rare < 2 and (tick > 0.01 or steps.size > 8):  # one odd step is more likely a lost frame
        return values
    frames, elapsed = np.arange(values.size), values - values[0]
    slopes = (elapsed[-1] + np.linspace(-tick, tick, 201)) / steps.size
    if min(np.ptp(elapsed - slope * frames) for slope in slopes) > 1.01 * tick:
        return values
    return values[0] + np.polyfit(frames, elapsed, 1)[0] * frames


def _check_complete(slices: list[Stack], stamps: list[np.ndarray], source: str) -> None:
    fullest = max(stamps, key=len)
    for k, (pictures, values) in enumerate(zip(slices, stamps, strict=True)):
        step = np.sort(np.diff(values if len(values) > 4 else fullest))[(len(values) - 2) // 2]
        steps = np.diff(values) / step
        regular = (np.abs(steps - np.rint(steps)) < 0.25).all()
        gap = steps.max(initial=0) > 1.75
        if len(values) < len(fullest) or (regular and gap):
            late = values[0] - fullest[0] > step / 2
            missing = steps.round().argmax() + 1 if gap else 0 if late else len(values)
            raise InputError(
                f"{source}: frame {missing} (from 0) is missing from slice {k + 1} of {len(slices)}, at "
                f"{place(pictures[0].position)}, next in time to {pictures[max(missing - 1, 0)].path}. "
                "A file may be lost: export the series again."
            )
