"""The vocal tract from one traced frame, on real speech: ``python -m benchmarks.articulation``.

Name parts to run only those. The method was developed on sentences 391 to 393 and the first nine words of the
movie with stops, so these use sentences 394 and 397, and give the last nine words apart. All have been
looked at more than once.
"""

import sys
from functools import cache, partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage, signal

import tonguearray as ta
from benchmarks.common import DATA, cpu_time, table
from tonguearray.cine.mask_check import check_mask
from tonguearray.grid import grid_of

UPPER, LOWER, REAR = 1, 2, 3
SENTENCES = "394", "397"
GAPS = {"lips": "lip_aperture", "velum": "velum_opening"} | {
    at: f"{at}_degree" for at in ("tip", "body", "root")
}
COLUMNS = {"lips": (1, 5), "tip": (7, 13), "body": (15, 24)}  # pixels behind the front of the lower lip


@cache
def with_regions(sentence: str) -> xr.Dataset:
    """Read a sentence with the three traced regions as its masks."""
    files = sorted((DATA / "mri" / "speech" / sentence).resolve().glob("*_regions.nii.gz"))
    rows = [(path.name[:2], str(path).replace("_regions", ""), path) for path in files]
    with TemporaryDirectory() as folder:
        pd.DataFrame(rows, columns=["subject", "image", "mask"]).to_csv(Path(folder, "a.csv"), index=False)
        return ta.io.read_cine(Path(folder, "a.csv")).load()


def pixel_gaps(masks: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    """Measure ``(frame, z, y)`` masks with none of the product's code, in zones that the truth decides.

    An oral gap is the mean distance from the top of the lower region to the upper one. The velum's is the
    least distance to the rear wall.
    """
    z, y = np.indices(truth.shape[1:])
    upper, lower = (np.mean(truth == label, axis=0) for label in (UPPER, LOWER))
    to_upper, to_lower = (ndimage.distance_transform_edt(share < 0.5) for share in (upper, lower))
    front = y[(lower > 0.5) & (to_upper < 7)].min()
    velum = np.median(z[(upper > 0.3) & (y >= y[upper > 0.5].max() - 2) & (to_lower < 9)])
    distances = np.array([ndimage.distance_transform_edt(mask != UPPER) for mask in masks])
    tops = np.where(masks == LOWER, z, 0).max(axis=1, keepdims=True)
    across = np.take_along_axis(distances, tops, axis=1)[:, 0].clip(max=8)
    gaps = {name: across[:, front + a : front + b].mean(axis=1) for name, (a, b) in COLUMNS.items()}
    wall = (masks == REAR) & (z <= velum + 4) & (to_lower < 14)
    return gaps | {"velum": np.where(wall, distances, 10).min(axis=(1, 2))}


def agreement(found: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Return the correlation, and the ratio of the SDs as the share of the range of motion."""
    both = np.isfinite(found + truth)
    found, truth = found[both], truth[both]
    if not both.any() or not truth.std():
        return np.nan, np.nan
    return np.corrcoef(found, truth)[0, 1] if found.std() > 1e-6 else 0, found.std() / truth.std()


def dice(found: np.ndarray, truth: np.ndarray) -> float:
    return 2 * (found & truth).sum() / (found * 1 + truth).sum()


def segmented(cine: xr.Dataset, given: np.ndarray) -> xr.Dataset:
    sparse = cine.assign(mask=cine.mask * given[..., None, None, None], has_mask=cine.has_mask & given)
    with TemporaryDirectory() as folder:
        return ta.cine.segment(sparse, Path(folder, "masks.zarr")).load()


def frames_at(cine: xr.Dataset, *shares: float) -> np.ndarray:
    """Mark the frames that lie so far into each recording."""
    chosen = (cine.length.values[:, None] * np.array(shares)).astype(int)
    return (cine.frame.values[:, None] == chosen[:, None]).any(axis=2)


def frame_dice(found: xr.Dataset, truth: xr.Dataset, label: int) -> np.ndarray:
    """Return ``(subject, frame)`` overlaps. They are NaN in traced frames, and in a few blank ones."""
    first, second = (each.mask.values == label for each in (found, truth))
    scored = truth.has_mask.values & found.has_mask.values & ~found.traced.values
    sizes = np.where(scored, first.sum(axis=(2, 3, 4)) + second.sum(axis=(2, 3, 4)), np.nan)
    return 2 * (first & second).sum(axis=(2, 3, 4)) / sizes


def scores(cine: xr.Dataset, given: np.ndarray) -> list[dict]:
    """Segment from the given frames, and score each speaker's other frames."""
    result, rows = segmented(cine, given), []
    measured = [ta.measures.measure(each) for each in (result, cine)]
    error = 1 - np.mean([frame_dice(result, cine, label) for label in (UPPER, LOWER, REAR)], axis=0)
    doubt = np.where(np.isnan(error), np.nan, -result.confidence.values)
    # The public tracings leave every gap wider, so each recording's usual difference is no error.
    off = (measured[0][[*GAPS.values()]] - measured[1]).to_dataarray().load().where(np.isfinite(error))
    off = np.square(off - off.median("frame")).mean("variable").values
    caught = {
        ("confidence", f"worst twentieth by {name}, in the least confident tenth"): np.mean(
            doubt[own >= np.nanquantile(own, 0.95)] >= np.nanquantile(doubt, 0.9)
        )
        for name, own in (("Dice", error), ("gaps", off))
    }
    for n, scored in enumerate(np.isfinite(error)):
        found, truth = (each.mask.values[n, scored, ..., 0] for each in (result, cine))
        copied = np.broadcast_to(cine.mask.values[n, given[n].argmax(), ..., 0], truth.shape)
        row, pixels = {}, [pixel_gaps(each, truth) for each in (found, truth)]
        for name in pixels[0]:
            row["masks", name] = agreement(*(each[name] for each in pixels))[0]
        for name, variable in GAPS.items():
            row["measure", name] = agreement(*(each[variable].values[n, scored] for each in measured))[0]
        for name, label in (("upper", UPPER), ("lower", LOWER), ("rear", REAR)):
            row["Dice", name], row["Dice", f"{name}, copied"] = (
                dice(each == label, truth == label) for each in (found, copied)
            )
        rows.append(row | caught)
    return rows


def tracings() -> None:
    """Agreement with the public tracings: medians over the recordings."""
    choices = {
        "the first": [0],
        "a third in": [1 / 3],
        "two thirds in": [2 / 3],
        "four": [0, 0.25, 0.5, 0.75],
    }
    found = {}
    for name, shares in choices.items():
        rows = [
            row for each in map(with_regions, SENTENCES) for row in scores(each, frames_at(each, *shares))
        ]
        found[name] = pd.DataFrame(rows).median()
    for part in ("masks", "measure", "Dice", "confidence"):
        own = {name: {k[1]: v for k, v in row.items() if k[0] == part} for name, row in found.items()}
        table([{f"{part}; traced": name} | row for name, row in own.items()])


def lending() -> None:
    """One speaker's tracing in their other sentence, and in the other speakers."""
    first, second = map(with_regions, SENTENCES)
    parts = [
        each.assign_coords(speaker=("subject", each.subject.values), subject=each.subject.values + name)
        for each, name in zip((first, second), SENTENCES, strict=True)
    ]
    with TemporaryDirectory() as folder:
        both = ta.store.merge(parts, Path(folder, "both.zarr")).load()
    lent = np.arange(both.sizes["subject"]) >= first.sizes["subject"]
    result = segmented(both, frames_at(both, 1 / 3) & ~lent[:, None])
    overlaps = np.nanmean(frame_dice(result, both, UPPER)[lent], axis=1)
    table([{"upper region in the other sentence: mean Dice": overlaps.mean(), "worst": overlaps.min()}])
    rows = []
    for sentence, cine in zip(SENTENCES, (first, second), strict=True):
        given = frames_at(cine, 1 / 3)
        own = ta.measures.measure(segmented(cine, given))[[*GAPS.values()]].mean("frame")
        for lender in ("M1", "F1"):
            result = segmented(cine, given & (cine.subject.values == lender)[:, None])
            errors = abs(ta.measures.measure(result)[[*GAPS.values()]].mean("frame") - own)
            errors = errors.drop_sel(subject=lender).to_dataarray()
            counts = {"means given": int(errors.count()), "over 2 mm off": int((errors > 2).sum())}
            rows.append({"sentence": sentence, "lender": lender, "worst (mm)": float(errors.max())} | counts)
    table(rows)


def stops() -> None:
    """A stop must close, and its vowels stay open. The second tracing is the first one's result, in /a/."""
    source, rows = DATA / "mri" / "with-audio", []
    words = pd.read_csv(source / "sub001_stops.csv")
    with TemporaryDirectory() as name:
        folder, movie = Path(name), source / "sub001_2drt_01_vcv1_r1_video.mp4"
        cine = ta.write_store(ta.io.read_cine(movie, mm_per_pixel=2.4), folder / "cine")
        subject, tracing = cine.subject.item(), source / "sub001_frame170_regions.nii.gz"
        for frame in (170, 1240):
            job = partial(ta.cine.segment, cine, folder / f"{frame}", add={(subject, frame): tracing})
            result, segmenting = cpu_time(job)
            found, measuring = cpu_time(partial(ta.measures.measure, result))
            tracing = ta.volume(result.sel(subject=subject, frame=1240), "mask").load()
            gaps = stop_gaps(cine, found, words)
            for half, own in (("first nine", gaps[:9]), ("last nine", gaps[9:])):
                row = {"traced frame": frame, "words": half, "under 1.2 mm": (own.stop < 1.2).sum()}
                row["1 mm under both vowels"] = (own.vowel - own.stop > 1).sum()
                row["narrowest /a/ (mm)"] = own.vowel[own.index.str.startswith("a")].min()
                rows.append(row | {"CPU ms a frame": 1000 * (segmenting + measuring) / cine.sizes["frame"]})
            print(gaps.T.round(1).to_string())
    table(rows)


def stop_gaps(cine: xr.Dataset, measures: xr.Dataset, words: pd.DataFrame) -> pd.DataFrame:
    """Return each word's least gap between its vowels' middles, and the lesser of its vowels' median gaps.

    The table's intervals run into the closures and into the rest after each word, so they only say where to
    listen. The vowels are found in the sound alone.
    """
    power, rows = _voice(cine, measures.time.values[0]), {}
    for word in words.itertuples():
        gap = pd.Series(measures[GAPS[word.articulator]].values[0], power.index)
        first, second = _vowels(power[word.first_vowel_start - 0.5 : word.second_vowel_end])
        stop = gap[np.median(first) : np.median(second)].min()
        rows[word.word] = stop, np.minimum(gap[first].median(), gap[second].median())
    return pd.DataFrame(rows, ["stop", "vowel"]).T


def _voice(cine: xr.Dataset, times: np.ndarray) -> pd.Series:
    """The sound's power from 100 to 1,000 Hz, where the voice is strongest, in 50 ms around each time."""
    rate, start = (cine[name].values.item() for name in ("audio_rate", "audio_start"))
    band = signal.sosfiltfilt(signal.butter(4, [100, 1000], "band", fs=rate, output="sos"), cine.audio[0])
    power = ndimage.uniform_filter1d(band**2, int(0.05 * rate))
    return pd.Series(power[((times - start) * rate).astype(int)], times)


def _vowels(power: pd.Series) -> list[pd.Index]:
    """The times around the two loudest peaks, at least 0.25 s apart, that have over half their power."""
    peaks, _ = signal.find_peaks(power, distance=round(0.25 / np.diff(power.index).mean()))
    loudest = np.sort(peaks[power.iloc[peaks].to_numpy().argsort()[-2:]])
    runs = [ndimage.label(power > power.iloc[peak] / 2)[0] for peak in loudest]
    return [power.index[run == run[peak]] for run, peak in zip(runs, loudest, strict=True)]


def steadiness(cine: xr.Dataset) -> dict:
    """Trace surfaces in the public masks, and count roots that jump and surfaces that climb an epiglottis."""
    contours = ta.cine.surface_contours(cine, points=60).contour.values
    steps = np.linalg.norm(np.diff(contours[:, :, -1], axis=1), axis=-1)
    back = contours[np.isfinite(contours[..., 0, 0])][:, 30:, 1]
    dropped = np.maximum.accumulate(back, axis=1) - back > 5
    climbs = (back - np.minimum.accumulate(np.where(dropped, back, np.inf), axis=1) > 1.5).any(axis=1)
    return {
        "root jumps over 15 mm (%)": 100 * np.mean(steps[np.isfinite(steps)] > 15),
        "mean step (mm)": float(np.nanmean(steps)),
        "runs round the epiglottis (%)": 100 * climbs.mean(),
    }


def refusals(cine: xr.Dataset) -> dict:
    """Count the masks that are refused: all the right ones, and every tenth upside down or 38 mm off."""
    spoilt = {
        "right": [lambda mask: mask],
        "upside down": [np.flipud],
        "38 mm off": [partial(np.roll, shift=shift, axis=axis) for shift in (13, -13) for axis in (0, 1)],
    }
    grid, counts = grid_of(cine.isel(subject=0)), {}
    for name, ways in spoilt.items():
        refused = []
        for at in map(tuple, np.argwhere(cine.has_mask.values)[:: 1 if name == "right" else 10]):
            for spoil, mask in product(ways, (cine.mask.values[at], cine.mask.values[at] == LOWER)):
                try:
                    check_mask(cine.image.values[at], spoil(mask), grid, "")
                    refused.append(False)
                except ta.InputError:
                    refused.append(True)
        counts[f"{name}: refused"] = f"{sum(refused)} of {len(refused)}"
    return counts


def checks() -> None:
    table([steadiness(cine) | refusals(cine) for cine in map(with_regions, SENTENCES)])


if __name__ == "__main__":
    parts = {each.__name__: each for each in (stops, tracings, lending, checks)}
    for part in sys.argv[1:] or parts:
        parts[part]()
