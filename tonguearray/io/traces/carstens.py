"""Read Carstens AG500 and AG501 position files."""

import re
from pathlib import Path

import numpy as np

from tonguearray.errors import InputError
from tonguearray.io.options import Options
from tonguearray.io.traces.base import Traces

_FIELDS = 7  # x, y, z, two angles, the fit's error and a spare
_FIELD = 10_000  # mm, far beyond the reach of the transmitters


def read_binary(path: Path, options: Options) -> Traces:
    """Read a ``.pos`` file. The AG501 writes a header; the AG500 has 12 channels at 200 Hz, and none."""
    content = path.read_bytes()
    device, start, channels, rate = "AG500", 0, 12, options.frame_rate or 200.0
    if header := re.match(rb"AG50xDATA\S*\s+(\d+)", content):
        device, start = "AG501", int(header[1])
        fields = dict(re.findall(rb"(\w+)=(\d+(?:\.\d+)?)", content[:start]))
        channels = int(float(fields.get(b"NumberOfChannels", 16)))
        rate = float(fields.get(b"SamplingFrequencyHz", 250))
    if not channels * rate or len(content) <= start or (len(content) - start) % (4 * _FIELDS * channels):
        raise InputError(
            f"{path} does not hold whole samples of {channels} {device} channels. It is cut short, or is no "
            "position file: copy or export it again."
        )
    values = np.frombuffer(content, "<f4", offset=start).reshape(-1, channels, _FIELDS)[..., :3]
    with np.errstate(invalid="ignore"):  # an unplugged channel may hold any bits
        values = values.astype(float)
    beyond = ~(np.abs(values) <= _FIELD).all(axis=2)
    if (beyond.mean(axis=0) > 0.02).sum() == values.any(axis=(0, 2)).sum() > 0:
        raise InputError(f"{path} does not hold positions in mm. Import the .pos file that CalcPos writes.")
    values[beyond] = np.nan
    traces = from_channels(values, list(range(1, channels + 1)))
    traces.format = f"Carstens {device} at {rate:g} Hz"
    traces.frames["time"] = np.arange(len(values)) / rate
    return traces


def from_channels(values: np.ndarray, channels: list[int]) -> Traces:
    """Make traces of numbered channels, in which unused channels are zero and z is up."""
    values[(values == 0).all(axis=2)] = np.nan
    return Traces("Carstens text", values, up="+z", names=[f"Ch{n}" for n in channels])
