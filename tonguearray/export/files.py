"""Write a dataset as files for other programs. All are planned first, so that none is written in vain."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import dask
import pandas as pd
import xarray as xr
from scipy.io import wavfile

from tonguearray.errors import InputError
from tonguearray.export.animation import write_movie
from tonguearray.export.images import Job, animations, images, meshes, speaker_images, warps
from tonguearray.export.sources import recordings_in, subject_folders
from tonguearray.export.tabulation import IMAGE_KINDS, table_blocks
from tonguearray.grid import AXES
from tonguearray.io.speech.recording import takes
from tonguearray.io.tidy import save_csv, save_parquet, warn_of_guards
from tonguearray.outputs import Origin, exporting, file_names
from tonguearray.schema import validate
from tonguearray.store.identity import digest
from tonguearray.suffixes import MOVIES
from tonguearray.tasks import compute

_FORMATS = {"csv": save_csv, "parquet": save_parquet}
_NOT_FOLDERS = (".nii", ".gz", ".wav", ".xlsx", ".xls", ".tsv", ".txt", ".zip", ".zarr")


def write_files(
    dataset: xr.Dataset,
    path: str | os.PathLike[str],
    *,
    only: Sequence[str] | None = None,
    format: str | None = None,
    speed: float | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write a dataset as files for other programs. They appear together, or not at all.

    Parameters
    ----------
    dataset
        Of any kind, or a selection of its subjects and frames.
    path
        A folder. For kinds that are mainly tables, such as contours, measures or a contrast, it may be
        ``NAME.csv`` or ``NAME.parquet``: the main table goes there, and any other to ``NAME-TABLE.csv``.
        For one recording it may be an ``.mp4`` or ``.gif`` file, which `write_movie` makes.
    only
        Some of "images" (NIfTI), "meshes" (PLY), "animation" (GIF), "tables", "sound" (WAV), "warps"
        (ITK) and "speaker-images" (a contrast's means of each speaker). By default all that the dataset has,
        but for those last two, and meshes of one slice.
    format
        For tables: "csv" (the default), or "parquet", which keeps all text exactly.
    speed
        For one movie, as `write_movie` takes it.
    overwrite
        Replace the earlier export in this place, and remove those of its files that the new one lacks.
        Other files are never touched, unless they have the name of a new one.

    Returns
    -------
    list of pathlib.Path
        The files written.

    Examples
    --------
    >>> contours = ta.phantom.contour_cohort(1, frames=5)
    >>> [path.name for path in ta.export.write_files(contours, "for-r", format="parquet")]
    ['contours.parquet', 'palate.parquet']
    """
    dataset, path = validate(dataset), Path(path)
    store = digest([dataset.encoding.get("source"), str(dataset.attrs)])
    kind, only = dataset.attrs["kind"], list(dict.fromkeys([only] if isinstance(only, str) else only or ()))
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix in MOVIES:
        if only or format:
            raise InputError(f"{path} is one movie, so it takes neither --only nor --format.")
        return [write_movie(dataset, path, speed=1 if speed is None else speed, overwrite=overwrite)]
    if speed is not None:
        raise InputError("--speed is for one movie, such as -o talk.mp4.")
    one_table = suffix[1:] in _FORMATS and kind not in IMAGE_KINDS
    format = (format or (suffix[1:] if one_table else "csv")).lower()
    if format not in _FORMATS or (one_table and suffix[1:] != format):
        raise InputError(
            f"The format of tables is csv or parquet, like the end of {path.name}; not {format!r}."
        )
    if one_table:
        if set(only) - {"tables"}:
            raise InputError(f"{path} can hold only a table. For {', '.join(only)}, name a folder.")
        jobs, folder = list(_tables(dataset, format, path)), path.parent
    elif path.is_file() or suffix[1:] in _FORMATS or suffix in _NOT_FOLDERS:
        table = "" if kind in IMAGE_KINDS else ", or a .csv or .parquet file"
        raise InputError(f"{path}: a store of kind {kind} becomes several files. Name a folder{table}.")
    else:
        jobs, folder = _plan(dataset, only, format), path
    names = [name for own, _ in jobs for name in own]
    with (
        exporting(
            folder, names, Origin(path.name if one_table else "", kind, store), overwrite=overwrite
        ) as scratch,
        dask.config.set(scheduler="threads"),  # the files belong on this machine, whatever the cluster
    ):
        calls = [partial(write, *(scratch / name for name in own)) for own, write in jobs]
        results = compute(calls, label="Exporting")
    warn_of_guards({text for result in results if isinstance(result, set) for text in result})
    return [folder / name for name in names]


def _plan(dataset: xr.Dataset, only: Sequence[str], format: str) -> list[Job]:
    planners: dict[str, Callable[[xr.Dataset], Iterator[Job]]] = {
        "images": images,
        "meshes": meshes,
        "animation": animations,
        "tables": partial(_tables, format=format),
        "sound": partial(_sound, format=format),
        "warps": warps,
        "speaker-images": speaker_images,
    }
    kind, flat = dataset.attrs["kind"], min(dataset.sizes.get(axis, 1) for axis in AXES) == 1
    if unknown := [part for part in only if part not in planners]:
        raise InputError(f"Cannot export {unknown[0]!r} from {kind}. Choose among {', '.join(planners)}.")
    jobs = []
    on_request = {"warps", "speaker-images", *(["meshes"] if flat else [])}
    for part in only or [part for part in planners if part not in on_request]:
        found = list(planners[part](dataset))
        if only and not found:
            raise InputError(f"This {kind} has nothing from which to make {part}. Leave that out.")
        jobs += found
    return jobs


def _tables(dataset: xr.Dataset, format: str, main: Path | None = None) -> Iterator[Job]:
    for number, (title, table) in enumerate(table_blocks(dataset).items()):
        if title == "subjects" and isinstance(table, pd.DataFrame) and "affine" in dataset:
            table = table.assign(export_folder=table["subject"].map(subject_folders(dataset)))
        name = f"{file_names([title])[title]}.{format}"
        if main:
            name = f"{main.stem}-{name}" if number else main.name
        yield [name], partial(_FORMATS[format], table)


def _sound(dataset: xr.Dataset, format: str) -> Iterator[Job]:
    """Plan a WAV file for each recording, and the table that says when each starts on its frames' clock."""
    folders, kept, rows = subject_folders(dataset), recordings_in(dataset) if "audio" in dataset else (), []
    found = [take for take in takes(dataset) if take[:2] in kept]
    stems = file_names(dict.fromkeys(recording for _, recording, _ in found))
    for subject, recording, samples in found:
        name = f"{folders[subject]}/{f'sound/{stems[recording]}' if recording else 'sound'}.wav"
        rows.append((subject, recording, name, samples.attrs["start"], samples.attrs["rate"]))
        yield [name], partial(_write_wav, samples)
    if rows:
        table = pd.DataFrame(rows, columns=["subject", "recording", "file", "start", "rate"])
        yield [f"sound.{format}"], partial(_FORMATS[format], table)


def _write_wav(samples: xr.DataArray, path: Path) -> None:
    wavfile.write(path, round(samples.attrs["rate"]), samples.values)
