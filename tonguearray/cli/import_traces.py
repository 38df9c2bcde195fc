"""``tonguearray import contours`` and ``import ema``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tonguearray as ta
from tonguearray.cli.app import Output, Overwrite, import_app
from tonguearray.cli.parsing import Argument, Option

if TYPE_CHECKING:
    import xarray as xr

Paths = Annotated[list[Path], Argument(help="Files, folders, or a cohort table: subject,file[,...].")]
Subject = Annotated[str | None, Option(help="The subject of all files. Default: as the files say.")]
Separate = Annotated[bool, Option("--separate", help="Make each file a subject of its own.")]
Units = Annotated[str | None, Option(help="Of tables and matrices: mm, cm, m or um. Default: mm.")]
Forward = Annotated[str | None, Option(help="The files' axis that points to the lips, such as -x.")]
Up = Annotated[str | None, Option(help="The files' axis that points up, such as -y.")]
FrameRate = Annotated[float | None, Option(help="Frames a second, for files that hold no times.")]
Palate = Annotated[Path | None, Option(help="A file with a trace of the palate.")]
TextGrid = Annotated[
    Path | None, Option(help="A TextGrid, or a folder of them. Default: one beside each file.")
]
Tier = Annotated[str | None, Option(help="The tier that labels the frames. Default: the phones.")]
TimeOffset = Annotated[float, Option(help="Seconds to add to the times of labels and sound.")]
Audio = Annotated[bool, Option(help="Keep the sound: MVIEW's, or a WAV file named as the recording.")]
Stimuli = Annotated[
    Path | None, Option(help="A table of further columns, by subject, recording, prompt or label.")
]
Columns = Annotated[
    str,
    Option(
        help="What columns mean, as in time=clock,subject=person. With no header, list the leading ones: "
        "speaker,time,date,prompt,label."
    ),
]

_SUBJECTS_LISTED = 40


@import_app.add("contours")
def import_contours(
    paths: Paths,
    output: Output,
    mm_per_pixel: Annotated[float | None, Option(help="The scale of pixel formats.")] = None,
    subject: Subject = None,
    separate: Separate = False,
    units: Units = None,
    forward: Forward = None,
    up: Up = None,
    frame_rate: FrameRate = None,
    spline: Annotated[str | None, Option(help="Which spline, individual or variable to read.")] = None,
    columns: Columns = "",
    points: Annotated[int | None, Option(help="Resample to this many points by arc length.")] = None,
    palate: Palate = None,
    textgrid: TextGrid = None,
    tier: Tier = None,
    time_offset: TimeOffset = 0.0,
    audio: Audio = True,
    stimuli: Stimuli = None,
    overwrite: Overwrite = False,
) -> None:
    """Read tongue contours from AAA, DeepLabCut, EdgeTrak, SLURP, GetContours, tables or matrices."""
    _import("contours", **locals())


@import_app.add("ema")
def import_ema(
    paths: Paths,
    output: Output,
    sensors: Annotated[str | None, Option(help="Keep and name these sensors: TT=7,TB=6,TD=5.")] = None,
    subject: Subject = None,
    separate: Separate = False,
    units: Units = None,
    forward: Forward = None,
    up: Up = None,
    frame_rate: FrameRate = None,
    columns: Columns = "",
    palate: Palate = None,
    textgrid: TextGrid = None,
    tier: Tier = None,
    time_offset: TimeOffset = 0.0,
    audio: Audio = True,
    stimuli: Stimuli = None,
    overwrite: Overwrite = False,
) -> None:
    """Read fleshpoints from Carstens, NDI Wave, MVIEW, MOCHA, mngu0, X-ray microbeam, tables or matrices."""
    _import("ema", **locals())


def _import(kind: str, paths: list[Path], output: str, overwrite: bool, **options: Any) -> None:
    from tonguearray.store import fingerprint, provenance, staging

    with staging(output, overwrite=overwrite, kind=kind) as stage:
        dataset = (ta.io.read_ema if kind == "ema" else ta.io.read_contours)(paths, **options)
        settings = {
            name: value.name if isinstance(value, Path) else value for name, value in options.items() if value
        }
        stage.seal(dataset.assign_attrs(provenance(settings, fingerprint(dataset))))
    _print_subjects(dataset)
    for note in dataset.attrs["assumed"]:
        print(f"Assumed: {note}.")
    if "interval_tier" in dataset:
        print(f"Tiers: {', '.join(filter(None, dict.fromkeys(dataset['interval_tier'].values.flat)))}.")
    described = ("subject",), ("subject", "frame")
    columns = [str(name) for name, column in dataset.coords.items() if column.dims in described]
    print(f"Columns: {', '.join(columns)}.")
    if "contour" in dataset:
        points = f"{dataset.sizes['point']} points"
    else:
        points = "sensors " + ", ".join(dataset["point"].values)
    print(
        f"Wrote {output}: {dataset.sizes['subject']} subject{'s' * (dataset.sizes['subject'] > 1)}, {points}."
    )


def _print_subjects(dataset: "xr.Dataset") -> None:
    """A line for each subject: its frames, recordings, missing points and palate."""
    from tonguearray.curves import collapsed

    main = "contour" if "contour" in dataset else "position"
    for row in range(min(dataset.sizes["subject"], _SUBJECTS_LISTED)):
        own = dataset.isel(subject=row)
        missing = own[main][..., 0].isnull().values
        real = own["recording"].values != "" if "recording" in own.coords else ~missing.all(axis=1)
        facts = [f"{real.sum():,} frames"]
        if "recording" in own.coords:
            count = len(set(own["recording"].values[real]))
            facts[0] += f" in {count} recording{'s' * (count > 1)}"
        facts.append(f"{missing[real].sum() / max(missing[real].size, 1):.0%} of points missing")
        if main == "contour" and (specks := collapsed(own[main].values).sum()):
            facts.append(f"{specks} collapsed splines ('contours prepare' drops them)")
        if "palate" in own and own["palate"].notnull().any():
            facts.append("a palate")
        if "audio_count" in own and (takes := int((own["audio_count"] > 0).sum())):
            facts.append(f"sound for {takes}")
        print(f"{own['subject'].item()}: {', '.join(facts)}")
    if dataset.sizes["subject"] > _SUBJECTS_LISTED:
        print(f"and {dataset.sizes['subject'] - _SUBJECTS_LISTED} more subjects")
