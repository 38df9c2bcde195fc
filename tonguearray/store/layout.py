"""How a variable is cut into chunks and files, and the Zarr 3 metadata that says so."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tonguearray.blocks import Box, power_of_two
from tonguearray.errors import InputError

SHARD_BYTES = 16 << 20
CHUNK_BYTES = 1 << 20
EAGER_BYTES = 4 << 20
_SMALL_SHARD_BYTES = 2 << 20
_FRAME_BYTES = 128 << 20  # a larger frame is split
MAX_FILE_BYTES = 256 << 20  # decoded; a store that declares more in one file is refused
MAX_SHARD_CHUNKS = 1024
_TEXT_BYTES = 128  # an item of text, even of padding, takes as long to decode as so many bytes of numbers
_CHUNK_FRAMES, _SHARD_CHUNKS = 32, 128  # at most, so that a short recording is not mostly padding
_ROWS_OF_FILES, _SUBJECTS_IN_A_FILE = 32, 16  # a table's subjects share files once they are many

_SERIES = ("subject", "frame", "token", "mode")
_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_FILL = {"f": "NaN", "O": "", "b": False, "c": [0, 0], "M": -(2**63), "m": -(2**63)}
_CRC = {"name": "crc32c"}

Index = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """One array on disk. Each file holds a box of ``shard`` values, as chunks that decode on their own.

    An image has a few of one subject's frames in a chunk. A table has one chunk in each file, and no index.
    """

    dims: tuple[str, ...]
    shape: Index
    dtype: np.dtype
    chunk: Index
    shard: Index
    image: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def small(self) -> bool:
        """Whether it is a table that is read at once."""
        return not self.nbytes or (not self.image and len(self.dims) <= 3 and self.nbytes <= EAGER_BYTES)

    @cached_property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk) * self.dtype.itemsize

    @cached_property
    def files(self) -> Index:
        """The number of files along each dimension."""
        return count(self.shape, self.shard)

    @cached_property
    def chunks_in_file(self) -> Index:
        return count(self.shard, self.chunk)

    def box(self, index: Index) -> Box:
        """Return the part of the array that a file holds."""
        edges = zip(index, self.shard, self.shape, strict=True)
        return tuple(slice(i * n, min((i + 1) * n, size)) for i, n, size in edges)

    def index(self, box: Box) -> Index:
        """Return the file in which a box starts."""
        return tuple(part.start // size for part, size in zip(box, self.shard, strict=True))

    def metadata(self, attrs: dict[str, Any]) -> dict[str, Any]:
        """Return the content of the array's ``zarr.json``."""
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            "dimension_names": list(self.dims),
            "data_type": _type_name(self.dtype),
            "fill_value": _FILL.get(self.dtype.kind, 0),
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(self.shard)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "codecs": self._codecs(),
            "attributes": attrs,
        }

    def _codecs(self) -> list[dict[str, Any]]:
        text = self.dtype.kind == "O"
        blosc = {"cname": "lz4", "clevel": 5, "shuffle": "shuffle", "blocksize": 0}
        codecs: list[dict[str, Any]] = [
            {"name": "vlen-utf8", "configuration": {}} if text else _BYTES,
            {"name": "blosc", "configuration": blosc | {"typesize": 1 if text else self.dtype.itemsize}},
            _CRC,
        ]
        index = {"index_codecs": [_BYTES, _CRC], "index_location": "end"}
        sharding = {"chunk_shape": list(self.chunk), "codecs": codecs} | index
        return [{"name": "sharding_indexed", "configuration": sharding}] if self.image else codecs


def plan(dims: tuple[str, ...], shape: Index, dtype: np.dtype, run: str = "frame") -> Layout:
    """Choose the layout from sizes alone, so that equal data gives equal files.

    A subject's images, and its rows in a large table, are cut alike however long other subjects are. So a
    longer subject adds only its own files, and merging can copy the others'.
    """
    whole, run = [max(size, 1) for size in shape], "token" if "token" in dims and "frame" not in dims else run
    within = [dim not in (*_SERIES, run) for dim in dims]
    if sum(within) < 3 or dtype.kind == "O":
        most = CHUNK_BYTES // (_TEXT_BYTES if dtype.kind == "O" else dtype.itemsize)
        box = _table_box(whole, most, dims[:1] == ("subject",))
        return Layout(dims, shape, dtype, box, box, image=False)
    frame = [size if inside else 1 for size, inside in zip(whole, within, strict=True)]
    chunk = list(_box(frame, _FRAME_BYTES // dtype.itemsize))
    shard, size = list(chunk), math.prod(chunk) * dtype.itemsize
    if run in dims and run in ("frame", "token"):
        axis, frames = dims.index(run), power_of_two(min(CHUNK_BYTES // size, _CHUNK_FRAMES))
        chunk[axis] = frames
        shard[axis] = frames * power_of_two(min(SHARD_BYTES // (frames * size), _SHARD_CHUNKS))
    elif run in dims:
        axis = dims.index(run)
        shard[axis] = _even(whole[axis], min(max(SHARD_BYTES // size, 1), MAX_SHARD_CHUNKS))
        if "frame" in dims:  # or a long movie of single slices would take a file a frame
            along = dims.index("frame")
            frames = _even(whole[along], max(_SMALL_SHARD_BYTES // (shard[axis] * size), 1))
            chunk[along] = shard[along] = frames
    return Layout(dims, shape, dtype, tuple(chunk), tuple(shard), image=True)


def _table_box(shape: list[int], most: int, by_subject: bool) -> Index:
    """Choose a box of at most ``most`` values. Long rows are cut so that most padding falls outside any."""
    if by_subject and len(shape) > 1:
        rows = min(max(shape[0] // _ROWS_OF_FILES, 1), _SUBJECTS_IN_A_FILE)
        rest = _box(shape[2:], most // rows)
        if (run := power_of_two(most // (rows * math.prod(rest)))) < shape[1]:
            return (rows, run, *rest)
    return _box(shape, most)


def parse(metadata: dict[str, Any]) -> Layout:
    """Read a layout from an array's metadata. Raise ValueError if `Layout.metadata` did not write it."""
    shard = metadata["chunk_grid"]["configuration"]["chunk_shape"]
    image = metadata["codecs"][0]["name"] == "sharding_indexed"
    chunk = metadata["codecs"][0]["configuration"]["chunk_shape"] if image else shard
    dims, shape = metadata["dimension_names"], metadata["shape"]
    for dim, size, outer, inner in zip(dims, shape, shard, chunk, strict=True):
        numbers = all(type(number) is int for number in (size, outer, inner))
        if not (isinstance(dim, str) and numbers and size >= 0 and outer >= inner > 0 and outer % inner == 0):
            raise ValueError("its sizes are impossible")
    layout = Layout(
        tuple(dims), tuple(shape), _dtype(metadata["data_type"]), tuple(chunk), tuple(shard), image
    )
    expected = layout.metadata(metadata["attributes"])
    if layout.dtype.kind in "Mm" and metadata["fill_value"] == 0:  # as in format 1, which left no chunk out
        expected["fill_value"] = 0
    if expected != metadata or len(set(dims)) < len(dims):
        raise ValueError("it uses an encoding that is not part of the format")
    chunks = math.prod(layout.chunks_in_file)
    if chunks > MAX_SHARD_CHUNKS or chunks * layout.chunk_bytes > MAX_FILE_BYTES:
        raise ValueError(f"one file would hold over {MAX_FILE_BYTES >> 20} MiB or {MAX_SHARD_CHUNKS} chunks")
    return layout


def count(shape: Index, box: Index) -> Index:
    """Count the boxes that cover ``shape``, along each dimension."""
    return tuple(-(-size // step) for size, step in zip(shape, box, strict=True))


def within(part: Box, box: Box) -> Box:
    """Count a part of a box from the box's corner."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, box, strict=True))


def file_name(folder: str, index: Index) -> str:
    return "/".join([folder, "c", *map(str, index)])


def _even(size: int, most: int) -> int:
    """Split ``size`` into the fewest equal runs of at most ``most``, and return their length."""
    return -(-size // -(-size // most))


def _box(shape: list[int], most: int) -> Index:
    """Choose a box of at most ``most`` values that keeps the last dimensions whole."""
    box = []
    for size in reversed(shape):
        box.append(_even(size, max(most, 1)))
        most = most // size
    return tuple(reversed(box))


def _type_name(dtype: np.dtype) -> Any:
    if dtype.kind in "Mm":
        unit = np.datetime_data(dtype)[0]
        return {"name": f"numpy.{dtype.type.__name__}", "configuration": {"unit": unit, "scale_factor": 1}}
    if dtype.kind != "O" and not _NUMBERS.fullmatch(dtype.name):
        raise InputError(f"Values of type {dtype} cannot be stored. Use numbers, text or dates.")
    return "string" if dtype.kind == "O" else dtype.name


def _dtype(name: Any) -> np.dtype:
    if isinstance(name, dict) and name["configuration"]["unit"] in ("s", "ms", "us", "ns"):
        code = "M" if name["name"] == "numpy.datetime64" else "m"
        return np.dtype(f"{code}8[{name['configuration']['unit']}]")
    if name != "string" and not _NUMBERS.fullmatch(name):
        raise ValueError("its data type is not part of the format")
    return np.dtype(object if name == "string" else name)
