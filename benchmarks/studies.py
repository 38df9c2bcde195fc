"""The studies that the contrasts are measured on: public data, and data with a known difference."""

from functools import cache

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

import tonguearray as ta
from benchmarks.common import DATA
from tonguearray.grid import apply_affine, grid_of
from tonguearray.schema.atlas import NODES

PLANTED_MM, PLANTED_SECONDS, PLANTED_WIDTH = 3.0, 0.3, 10.0


@cache
def wieling_table(words: tuple[str, ...] | None = ("tent", "tenth")) -> pd.DataFrame:
    """Wieling's front-back position of a tongue sensor in some words, or in all, over normalised time."""
    table = pd.read_csv(DATA / "ema/wieling/full.csv.gz")
    return table[table["Word"].isin(words)] if words else table


def wieling(table: pd.DataFrame, moments: int = 101) -> xr.DataArray:
    """That table as tokens by moments. A token's ``samples`` measure its duration."""
    time = np.linspace(0, 1, moments)
    trials = [*table.groupby(["Speaker", "Word", "Trial"], sort=False).indices.values()]
    times, positions = table["Time"].to_numpy(), table["Pos"].to_numpy()
    first = table.iloc[[rows[0] for rows in trials]].assign(Samples=[*map(len, trials)])
    coords = {
        name.lower(): ("token", [*first[name]])
        for name in ("Speaker", "Word", "Lang", "Sound", "Loc", "Samples")
    }
    values = [np.interp(time, times[rows], positions[rows]) for rows in trials]
    return xr.DataArray(values, coords | {"time": time}, ("token", "time"), "position")


@cache
def knots() -> xr.Dataset:
    """Coretta's ten Italian speakers, tracked by DeepLabCut throughout each word."""
    return ta.io.read_contours(DATA / "contours/coretta-dlc")


@cache
def closures() -> xr.Dataset:
    """Coretta's fan splines of eight speakers, as the word's second stop closes."""
    splines = ta.io.read_contours(sorted((DATA / "contours/coretta").glob("*-tongue-cart.tsv")))
    prompts = sorted(set(splines["prompt"].values.flat) - {""})
    words = [prompt.split()[1] for prompt in prompts]
    stimuli = {
        "prompt": prompts,
        "vowel": [word[1] for word in words],
        "place": ["coronal" if word[2] in "td" else "velar" for word in words],
        "voicing": ["voiced" if word[2] in "dg" else "voiceless" for word in words],
    }
    return ta.annotations.tokens(splines, match="closure_", table=pd.DataFrame(stimuli))


def speech(sentence: int) -> xr.Dataset:
    """Real-time MRI of ten speakers who say one sentence."""
    return ta.io.read_cine(DATA / f"mri/speech/{sentence}/cohort.csv").load()


def dorsum(atlas: xr.Dataset, share: float) -> pd.DataFrame:
    """Each speaker's time and LPS place of the tongue's highest point, some way through the sentence."""
    frame = round(share * (atlas.sizes["frame"] - 1))
    tongue = grid_of(atlas).points()[atlas["mask"].values[frame] > 0]
    top = tongue[tongue[:, 2] > tongue[:, 2].max() - 4].mean(axis=0)
    rows = {
        name: [own[frame], *ta.atlas.transform(atlas, name, frame).map_points(top)]
        for name, own in zip(atlas["subject"].values, atlas["source_frame"].values, strict=True)
    }
    return pd.DataFrame.from_dict(rows, "index", columns=["frame", "x", "y", "z"])


def halves(cine: xr.Dataset, places: pd.DataFrame, lowered: float = PLANTED_MM) -> xr.Dataset:
    """Each speaker's even and odd frames as two subjects. In the odd ones the dorsum is lowered briefly."""
    movies, affines, step = {}, {}, float(np.nanmedian(np.diff(cine["time"])))
    for name, (middle, *centre) in places.iterrows():
        own = cine.sel(subject=name)
        depth, height, width = own["extent"].values
        movie, affine = (
            own["image"].values[: int(own["length"]), :depth, :height, :width].copy(),
            own["affine"].values,
        )
        points = apply_affine(affine, np.stack(np.indices(movie.shape[1:])[::-1], axis=-1))
        points[..., 2] += lowered * np.exp(-((points - centre) ** 2).sum(axis=-1) / (2 * PLANTED_WIDTH**2))
        source = np.moveaxis(apply_affine(np.linalg.inv(affine), points)[..., ::-1], -1, 0)
        for frame in range(1, len(movie), 2):
            if abs(frame - middle) * step <= PLANTED_SECONDS / 2:
                movie[frame] = ndimage.map_coordinates(movie[frame], source, order=3, mode="nearest")
        for half, frames in {"even": movie[:-1:2], "odd": movie[1::2]}.items():
            movies[f"{name}_{half}"], affines[f"{name}_{half}"] = frames, affine
    both = ta.io.cine_from_arrays(movies, affine=affines, frame_rate=0.5 / step)
    speaker, half = np.transpose([name.split("_") for name in both["subject"].values])
    return both.assign_coords(speaker=("subject", speaker), half=("subject", half))


def large_atlas(subjects: int = 22, frames: int = 26) -> xr.Dataset:
    """A lazy atlas of 96 × 96 × 64 voxels whose fields are noise, but for a difference in one frame."""
    voxels, nodes = (96, 96, 64), (48, 48, 32)
    steps = da.random.default_rng(0).standard_normal(
        (subjects, frames, 3, *nodes), chunks=(-1, 1, -1, -1, -1, -1), dtype=np.float32
    )
    steps[1::2, frames // 2, 2, 22:26, 22:26, 14:18] += 4
    moving = (((np.indices(voxels).T + 0.5) / voxels - 0.5) ** 2).sum(axis=-1).T < 0.363**2  # a fifth
    matrix, volume = ("row", "column"), ("z", "y", "x")
    variables = {
        "displacement": (("subject", "frame", *NODES), steps),
        "image": (("frame", *volume), da.ones((frames, *voxels), chunks=(1, *voxels), dtype=np.float32)),
        "reference_image": (volume, np.ones(voxels, np.float32)),
        "moving": (volume, moving),
        "affine": (matrix, np.diag([2.0, 2, 2, 1])),
        "node_affine": (matrix, np.diag([4.0, 4, 4, 1])),
    }
    coords = {dim: np.arange(size) for dim, size in zip(("frame", *volume), (frames, *voxels), strict=True)}
    coords |= {"subject": [f"s{n}" for n in range(subjects)], "group": ("subject", np.arange(subjects) % 2)}
    return xr.Dataset(variables, coords | {"time": ("frame", np.arange(frames) / frames)}, {"kind": "atlas"})
