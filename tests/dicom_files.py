"""DICOM files as a scanner would export them, made from a cine dataset."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

from tonguearray.grid import grid_of

PATIENT = {"PatientName": "Quimby^Ottoline", "PatientID": "MRN7741902", "PatientBirthDate": "19630412"}


def write_series(one, folder, *, number=1, description="cine", study=None, scale=None, edit=None):
    """Write one subject, ``cine.sel(subject=...)``, as a classic multi-slice cine: a file a slice and frame.

    Slices lie across the most widely spaced axis, and file names and instance numbers are shuffled.
    Pixels are ``round(image * scale)``, by default filling 12 bits, and RescaleSlope undoes the scale.
    ``edit(file, frame, slice)`` may change each file. Gives the paths as a ``(frame, slice)`` array.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    pixels, tags, positions = _planes(one, scale)
    study = str(one.subject.values) if study is None else study
    paths = np.empty(pixels.shape[:2], object)
    shuffled = np.random.default_rng(number).permutation(paths.size).reshape(paths.shape)
    for (frame, k), instance in np.ndenumerate(shuffled):
        file = _file(MRImageStorage, pixels[frame, k], study, number, description)
        file.update(tags | {"ImagePositionPatient": positions[k], "InstanceNumber": int(instance) + 1})
        file.TriggerTime = _decimal(1000 * one.time.values[frame])
        if edit:
            edit(file, frame, k)
        paths[frame, k] = folder / f"IM{number}_{instance}.dcm"
        file.save_as(paths[frame, k], enforce_file_format=True)
    return paths


def write_enhanced(one, path, *, scale=None):
    """Write one subject as one enhanced multi-frame file, with its frames shuffled."""
    pixels, tags, positions = _planes(one, scale)
    order = np.random.default_rng(0).permutation(list(np.ndindex(pixels.shape[:2])))
    file = _file(EnhancedMRImageStorage, pixels[tuple(order.T)], str(one.subject.values), 1, "cine")

    def groups(**sequences):
        item = pydicom.Dataset()
        for name, content in sequences.items():
            setattr(item, f"{name}Sequence", [pydicom.Dataset()])
            item[f"{name}Sequence"][0].update(content)
        return item

    file.SharedFunctionalGroupsSequence = [
        groups(
            PlaneOrientation={name: tags[name] for name in ["ImageOrientationPatient"]},
            PixelMeasures={name: tags[name] for name in ["PixelSpacing", "SliceThickness"]},
            PixelValueTransformation={name: tags[name] for name in ["RescaleSlope", "RescaleIntercept"]},
        )
    ]
    file.PerFrameFunctionalGroupsSequence = [
        groups(
            PlanePosition={"ImagePositionPatient": positions[k]},
            CardiacSynchronization={"NominalCardiacTriggerDelayTime": 1000 * float(one.time[frame])},
        )
        for frame, k in order
    ]
    file.save_as(path, enforce_file_format=True)


def _planes(one, scale):
    """Pixels as (frame, slice, row, column), the tags that they share, and each slice's position."""
    one = one.isel({axis: slice(size) for axis, size in zip("zyx", one.extent.values, strict=True)})
    grid = grid_of(one)
    across = int(np.argmin(grid.size) if min(grid.shape) == 1 else np.argmax(grid.spacing))
    along, down = (axis for axis in range(3) if axis != across)
    image = one.image[: int(one.length)].transpose("frame", *("xyz"[a] for a in (across, down, along)))
    values = np.nan_to_num(image.values).clip(0)
    scale = scale or 4095 / values.max()
    directions = grid.affine[:3, :3] / grid.spacing
    tags = {
        "ImageOrientationPatient": [_decimal(v) for v in (*directions[:, along], *directions[:, down])],
        "PixelSpacing": [_decimal(grid.spacing[down]), _decimal(grid.spacing[along])],
        "SliceThickness": _decimal(one.slice_thickness),
        "RescaleSlope": _decimal(1 / scale),
        "RescaleIntercept": "0",
    }
    places = grid.affine[:3, 3] + np.arange(grid.size[across])[:, None] * grid.affine[:3, across]
    return np.rint(values * scale).astype(np.uint16), tags, [[*map(_decimal, place)] for place in places]


def _file(kind, pixels, study, number, description):
    file = pydicom.Dataset()
    file.file_meta = pydicom.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    file.update(PATIENT | {"SOPClassUID": kind, "Modality": "MR", "StudyTime": "101500"})
    file.update({"SeriesNumber": number, "SeriesDescription": description})
    file.ImageType = ["ORIGINAL", "PRIMARY", "M", "ND"]
    file.StudyInstanceUID = generate_uid(entropy_srcs=[study])
    file.SeriesInstanceUID = generate_uid(entropy_srcs=[study, str(number)])
    file.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 16)
    return file


def _decimal(value):
    return f"{float(value):.9g}"
