"""The few DICOM tags that place an image in space and time. No other tag is kept."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from struct import error as StructError
from typing import Any

import numpy as np
import pydicom
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.pixels import get_decoder
from pydicom.valuerep import DT, TM

from tonguearray.errors import InputError
from tonguearray.io.file_names import quietly, readable

DECODING_ERRORS = (AttributeError, TypeError, LookupError, BytesLengthException, StructError)

_MR_IMAGES = ("1.2.840.10008.5.1.4.1.1.4", "1.2.840.10008.5.1.4.1.1.4.1")
_GEOMETRY = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
_COMPONENTS = ("magnitude", "phase", "real", "imaginary")
_GE_COMPONENT, _PHILIPS_FRAME, _PHILIPS_SLOPE = 0x0043102F, 0x2005140F, 0x2005100E
_GROUPS = [
    pydicom.tag.Tag(f"{name}Sequence")
    for name in (
        *("PlanePosition", "PlaneOrientation", "PixelMeasures", "PixelValueTransformation"),
        *("FrameContent", "CardiacSynchronization", "MRImageFrameType", "MREcho"),
        *("TemporalPosition", "RespiratorySynchronization"),
    )
]


class _Tags(list[pydicom.Dataset]):
    """One frame's view of a file: its own functional groups, then the shared ones, then the file."""

    def get(self, *names: str | int, default: Any = None) -> Any:
        """Return the first of these tags that has a value."""
        found = (level[tag] for tag in map(pydicom.tag.Tag, names) for level in self if tag in level)
        return next((element.value for element in found if not element.is_empty), default)

    def number(self, *names: str | int, unit: float = 1.0) -> float | None:
        value = self.get(*names)
        return None if value is None else float(value) * unit


class Picture:
    """One slice at one time. It is frame ``index`` of its file, whose pixels have the checksum ``digest``."""

    def __init__(self, path: Path, index: int, digest: str, tags: _Tags) -> None:
        self.index, self.digest = index, digest
        self.study = str(tags.get("StudyInstanceUID", default=""))
        self.series = str(tags.get("SeriesInstanceUID", "SeriesNumber", default=""))
        self.number = int(tags.get("SeriesNumber", default=0))
        self.description = str(tags.get("SeriesDescription", "ProtocolName", default=""))
        self.component = _component(tags)
        self.echo = round(tags.number("EffectiveEchoTime", "EchoTime") or 0, 1)  # ms
        self.shape = int(tags.get("Rows")), int(tags.get("Columns"))
        # The spacing is between rows, then columns. The orientation is along a row, then down a column.
        self.position, self.orientation, self.spacing = (tuple(map(float, tags.get(n))) for n in _GEOMETRY)
        self.thickness = tags.number("SliceThickness")
        self.stamps = _stamps(tags)
        self.scale = _scale(tags)
        self.bits = int(tags.get("BitsStored", default=16))
        self.content = hashlib.sha256(repr(vars(self)).encode()).digest()  # which copies of a file share
        self.path = path


def read_pictures(path: Path) -> list[Picture]:
    """List the slices in a file. It has none if it is not DICOM, or is not an image placed in space."""
    with readable(path, *DECODING_ERRORS), quietly():  # about malformed UIDs
        try:
            file = pydicom.dcmread(path)
        except InvalidDicomError:
            if path.suffix.lower() in (".dcm", ".ima"):
                raise ValueError("it has no DICOM header") from None
            return []
        if "PixelData" not in file:
            if file.file_meta.get("MediaStorageSOPClassUID") in _MR_IMAGES:
                raise EOFError("it has no pixels")
            return []
        digest = hashlib.sha256(file.PixelData).hexdigest()
        return [
            Picture(path, index, digest, tags)
            for index, tags in enumerate(_frames(file))
            if None not in map(tags.get, _GEOMETRY) and tags.get("SamplesPerPixel", default=1) == 1
        ]


def check_decodable(path: Path) -> None:
    """Refuse, before any work is done, pixels that would come out wrong or not at all."""
    with readable(path, *DECODING_ERRORS), quietly():
        file = pydicom.dcmread(path, stop_before_pixels=True)
        syntax = file.file_meta.TransferSyntaxUID
        if "MOSAIC" in (file.get("ImageType") or ()):
            raise InputError(
                f"{path} is a mosaic of slices. Convert it to NIfTI with dcm2niix, and import that."
            )
        if not get_decoder(syntax).is_available:
            raise InputError(f"{path} is compressed as {syntax.name}. Add a decoder: pip install python-gdcm")


def _frames(file: pydicom.Dataset) -> Iterator[_Tags]:
    def opened(groups: pydicom.Dataset) -> list[pydicom.Dataset]:
        found = [groups[tag] for tag in (*_GROUPS, _PHILIPS_FRAME) if tag in groups]
        return [group.value[0] for group in found if group.VR == "SQ" and group.value]

    shared = [level for groups in file.get("SharedFunctionalGroupsSequence", []) for level in opened(groups)]
    for groups in file.get("PerFrameFunctionalGroupsSequence", []):
        yield _Tags([*opened(groups), *shared, file])
    if "PerFrameFunctionalGroupsSequence" not in file:
        count = min(int(file.get("NumberOfFrames") or 1), len(file.PixelData))
        for index, offset in enumerate(_loop_times(_Tags([file]), count)):
            own = pydicom.Dataset()
            if count > 1:  # a loop in one classic file
                own.TemporalPositionIndex = index
                own.TemporalPositionTimeOffset = offset
            yield _Tags([own, *shared, file])


def _loop_times(tags: _Tags, count: int) -> list[float]:
    """Return the seconds of each frame of a classic multi-frame file, or zeros if it does not say."""
    steps = np.atleast_1d(np.array(tags.get("FrameTimeVector", default=()), float))
    if steps.size in (count - 1, count) and steps.any():  # each is the ms since the frame before
        return (np.cumsum([0, *steps[steps.size - count + 1 :]]) / 1000).tolist()
    rate = tags.number("CineRate", "RecommendedDisplayFrameRate")
    step = tags.number("FrameTime", "ActualFrameDuration", unit=1e-3) or (1 / rate if rate else 0)
    return [index * step for index in range(count)]


def _component(tags: _Tags) -> str:
    """Tell whether a picture is magnitude, phase, real or imaginary. Each maker says it in another place."""
    words = tags.get("ComplexImageComponent") or tags.get("FrameType", "ImageType", default=())
    for word, name in product([words] if isinstance(words, str) else words, _COMPONENTS[1:]):
        if word.lower() in (name, name[0]):
            return name
    code = tags.get(_GE_COMPONENT) if str(tags.get("Manufacturer")).startswith("GE") else 0
    return _COMPONENTS[code if code in (1, 2, 3) else 0]


def _stamps(tags: _Tags) -> dict[str, float | None]:
    """Return all that a picture says about when it was taken. Times are in seconds, and None is not given.

    The offset runs from the start of the series, and the clocks from midnight.
    """
    triggers = ("NominalCardiacTriggerDelayTime", "ActualCardiacTriggerDelayTime", "TriggerTime")
    offset, rate = tags.number("TemporalPositionTimeOffset"), tags.number("CineRate")
    return {
        "trigger": tags.number(*triggers, "NominalRespiratoryTriggerDelayTime", unit=1e-3),
        "offset": tags.number("FrameReferenceTime", unit=1e-3) if offset is None else offset,
        "rank": tags.number("TemporalPositionIndex", "TemporalPositionIdentifier"),
        "phase": tags.number("NominalPercentageOfCardiacPhase"),
        "acquisition": tags.number("FrameAcquisitionNumber", "AcquisitionNumber"),
        "step": tags.number("TemporalResolution", "FrameTime", unit=1e-3) or (1 / rate if rate else None),
        "clock": _clock(tags, "FrameAcquisitionDateTime", "AcquisitionTime", "AcquisitionDateTime"),
        "reference_clock": _clock(tags, "FrameReferenceDateTime", "AcquisitionDateTime"),
        "content_clock": _clock(tags, "ContentTime"),
    }


def _clock(tags: _Tags, *names: str) -> float | None:
    """Return the seconds after midnight that the first of these tags gives, unless it is malformed."""
    for name in names:
        with suppress(ValueError):
            stamp = str(tags.get(name, default="")).replace(":", "")
            when: Any = DT(stamp) if name.endswith("DateTime") else TM(stamp)
            if when is not None:
                return 3600 * when.hour + 60 * when.minute + when.second + when.microsecond / 1e6
    return None


def _scale(tags: _Tags) -> tuple[float, float]:
    """Return the slope and intercept. Philips's own slope undoes its scaling of each series for display."""
    slope, intercept = tags.number("RescaleSlope") or 1.0, tags.number("RescaleIntercept") or 0.0
    own = tags.get(_PHILIPS_SLOPE) if "philips" in str(tags.get("Manufacturer")).lower() else None
    return (1 / own, intercept / (slope * own)) if isinstance(own, float) and own else (slope, intercept)
