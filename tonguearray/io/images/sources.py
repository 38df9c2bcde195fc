"""Find which files make which subject, by pairing masks with images and frames with each other."""

import hashlib
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.cohort import cohort_rows
from tonguearray.io.file_names import composed, grouped, listing, name_key, stem
from tonguearray.io.images.movie import MovieFile, describe
from tonguearray.io.images.volume import open_image
from tonguearray.io.options import Options
from tonguearray.io.tables import read_table, typed
from tonguearray.schema import KINDS
from tonguearray.suffixes import IMAGES, has_suffix

VIDEOS = (".avi", ".mp4", ".mov", ".mkv", ".mpg", ".mpeg", ".m4v", ".webm", ".wmv")

_MASK_WORDS = ("mask", "masks", "labels", "label", "seg", "segmentation", "roi", "regions")  # best first
_MASK = re.compile(rf"(.+?)(?:_desc-[a-z0-9]+)?[_. -]({'|'.join(_MASK_WORDS)})", re.IGNORECASE)
_SLICER_PART = re.compile(r"(^|[_. -])(segmentation|mask)(?![a-z]).*")  # as in F1 Segmentation_1.seg.nrrd
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")
_FRAME_WORD = re.compile(r"([_. -]+|^)(frame|phase|time|vol|f|t)?[_. -]*$", re.IGNORECASE)
_SUBJECT_WORD = re.compile(r"(^|[_. -])(s|sub|subj|subject|speaker|spk|patient|run)[_. -]?$", re.IGNORECASE)
_SETTINGS = ["mask_frame", "frame_rate", "mm_per_pixel", "slice_thickness", "time_offset", "series", "facing"]
_SETTINGS += ["events", "textgrid", "audio"]
_NO_COVARIATES = {"subject", "image", "mask", *_SETTINGS}
_TAKEN = {name for key, variable in KINDS["cine"].variables.items() for name in (key, *variable.dims)}


@dataclass
class Subject:
    """One subject as the user gave it. ``image`` and ``mask`` are one file, a file a frame, or DICOM."""

    image: list[Path]
    name: str = ""  # DICOM has none at first, since its folders are often named after patients
    mask: list[Path] = field(default_factory=list)
    options: Options = field(default_factory=Options)

    @property
    def file(self) -> Path | None:
        """The subject's file, if there is just one. DICOM's file names say nothing about a recording."""
        return self.image[0] if len(self.image) == 1 and has_suffix(self.image[0], IMAGES + VIDEOS) else None

    @property
    def aliases(self) -> list[str]:
        """The names that the subject's label and sound files may have."""
        return [stem(self.file), self.name] if self.file else [self.name]

    @cached_property
    def movie(self) -> MovieFile:
        """The images' headers, read once."""
        first, options = self.image[0], self.options
        if self.file and has_suffix(first, VIDEOS):
            from tonguearray.io.images.video import open_video

            movie = open_video(first, options.mm_per_pixel, options.facing)
        elif all(has_suffix(path, IMAGES) and path.is_file() for path in self.image):
            movie = open_image(first) if self.file else _open_frames(self.image)
        else:
            from tonguearray.io.images.dicom import open_dicom

            movie = open_dicom(self.image, None if options.series is None else str(options.series))
        return movie.with_options(options)


def discover(paths: list[Path]) -> list[Subject]:
    """Find the subjects among files and folders."""
    files = [path for path in paths if path.is_file()]
    found = _among_images([path for path in files if has_suffix(path, IMAGES)])
    found += [Subject([path], stem(path)) for path in files if has_suffix(path, VIDEOS)]
    if others := [path for path in files if not has_suffix(path, IMAGES + VIDEOS)]:
        found.append(Subject(others))
    for folder in filter(Path.is_dir, paths):
        known = _known(folder) or [sub for sub in listing(folder) if sub.is_dir() and _known(sub)]
        found += discover(known) if known else [Subject([folder])]
    return found


def _known(folder: Path) -> list[Path]:
    return [path for path in listing(folder) if path.is_file() and has_suffix(path, IMAGES + VIDEOS)]


def _among_images(files: list[Path]) -> list[Subject]:
    images = [path for path in files if not _MASK.fullmatch(stem(path))] or files
    masks = _pair_masks(images, [path for path in files if path not in set(images)])
    groups: dict[tuple[Path, str | int], list[Path]] = defaultdict(list)
    for position, path in enumerate(images):
        parts = _NUMBERED.fullmatch(stem(path))
        numbered = parts and not parts[3] and not _SUBJECT_WORD.search(parts[1])
        groups[path.parent, parts[1] if parts and numbered else position].append(path)
    found = []
    for (folder, prefix), group in groups.items():
        if _are_frames(group):
            name = _FRAME_WORD.sub("", str(prefix)) or composed(folder.resolve().name)
            found.append(Subject(group, name, [masks[path] for path in group if path in masks]))
        else:
            found += [Subject([path], stem(path), [masks[path]] if path in masks else []) for path in group]
    return found


def _pair_masks(images: list[Path], masks: list[Path]) -> dict[Path, Path]:
    """Pair ``F1_mask`` with ``F1`` or ``F1_cine``, and Slicer's ``Segmentation`` with its folder's image."""
    exact = grouped(images, lambda image: name_key(stem(image)))
    loose = grouped(images, lambda image: name_key(stem(image)).rsplit("_", 1)[0])
    named = [(m[1], m[2], mask) for mask in masks if (m := _MASK.fullmatch(name_key(stem(mask))))]
    pairs: dict[Path, Path] = {}
    for key, _, mask in sorted(named, key=lambda entry: _MASK_WORDS.index(entry[1])):
        bare = _SLICER_PART.sub("", key)
        owners = exact.get(key) or loose.get(key) or exact.get(bare)
        owners = owners or [image for image in images if image.parent == mask.parent and not bare]
        owners = [image for image in owners if image.parent == mask.parent] or owners
        if len(set(owners)) != 1:
            raise InputError(
                f"{mask} is named as a mask, but {len(owners) or 'no'} images here have its name. "
                "Pair them in a cohort table with the columns subject, image and mask."
            )
        pairs.setdefault(owners[0], mask)
    return pairs


def _are_frames(files: list[Path]) -> bool:
    """Tell whether numbered files are frames: each is one volume, and most of them share a grid."""
    if len(files) < 2 or any(open_image(path).length > 1 for path in files[:2]):
        return False
    grids = Counter((m.grid.shape, m.grid.affine.round(2).tobytes()) for m in map(open_image, files))
    return max(grids.values()) > len(files) / 2


def read_cohort(path: Path, options: Options) -> tuple[list[Subject], dict[str, np.ndarray]]:
    """Read a cohort table's subjects, and as covariates all columns that mean nothing else."""
    table = read_table(path, required=("subject", "image"))
    names = [re.sub(r"\W+", "_", name).strip("_") for name in table]
    for given, name in zip(table, names, strict=True):
        if names.count(name) > 1 or not name or name in _TAKEN - _NO_COVARIATES:
            raise InputError(f"{path}: a store cannot hold a covariate named {given!r}. Rename the column.")
    table = table.set_axis(names, axis=1)
    sources = [
        Subject(_images(files["image"]), own.subject or "", _images(files.get("mask", []), masks=True), own)
        for files, own in cohort_rows(table, path, ["image", "mask"], _SETTINGS, options)
    ]
    subjects = table["subject"].map(composed)
    if (again := subjects[subjects.duplicated()]).size:
        raise InputError(
            f"{path}, lines {subjects.eq(again.iloc[0]).idxmax()} and {again.index[0]}: duplicate subject "
            f"{again.iloc[0]!r}. Give each row its own name; one person's rows share a column named speaker."
        )
    covariates = {name: typed(table[name], path) for name in names if name not in _NO_COVARIATES}
    if "speaker" in table:
        covariates["speaker"] = table["speaker"].where(table["speaker"] != "", subjects).to_numpy(object)
    return sources, covariates


def _images(paths: list[Path], *, masks: bool = False) -> list[Path]:
    """List the images, or the masks, among the files or in the folder that a table's cell names."""
    if len(paths) == 1 and paths[0].is_dir():
        paths = [file for file in listing(paths[0]) if has_suffix(file, IMAGES)] or paths
    return [file for file in paths if bool(_MASK.fullmatch(stem(file))) == masks] or paths


def frame_number(path: Path) -> int:
    """Return the last number in the file's name."""
    if parts := _NUMBERED.fullmatch(stem(path)):
        return int(parts[2])
    raise InputError(f"{path} is one of several frames, but has no number in its name. Number the files.")


def _open_frames(files: list[Path]) -> MovieFile:
    """Open one movie that has a file for each frame."""
    files = sorted(files, key=frame_number)
    numbers = np.array([frame_number(path) for path in files])
    steps = np.diff(numbers)
    if not steps.all() or (steps != steps.min()).any():
        at = int(np.argmin(steps) if not steps.all() else np.argmax(steps != steps.min()))
        cause = f"frame {numbers[at] + steps.min()} is missing" if steps.all() else "two have one number"
        raise InputError(
            f"{files[at]} and {files[at + 1].name} are frames of one movie, but {cause}. Mend the files or, "
            "if they are different subjects, list them in a cohort table."
        )
    frames = [open_image(path) for path in files]
    for frame in frames:
        if frame.length > 1 or not frame.grid.matches(frames[0].grid):
            raise InputError(
                f"{frame.source} has {frame.length} x {describe(frame.grid)}, but each frame of a movie must "
                f"be one volume like {files[0].name}, {describe(frames[0].grid)}. Remove or replace it."
            )
    return replace(
        frames[0],
        source=f"{files[0]} to {files[-1].name}",
        stored=frames[0].grid,
        length=len(frames),
        dtype=np.result_type(*{frame.dtype for frame in frames}),
        load=partial(_load_frames, frames),
        digest=partial(_digest_frames, frames),
        seekable=True,
    )


def _load_frames(frames: list[MovieFile], start: int, stop: int) -> np.ndarray:
    return np.concatenate([frame.read(0, 1) for frame in frames[start:stop]])


def _digest_frames(frames: list[MovieFile]) -> str:
    return hashlib.sha256("".join(frame.digest() for frame in frames).encode()).hexdigest()
