"""Feed damaged files to the readers: ``python -m benchmarks.fuzz [--seconds 600] [--megabytes 1000]``.

Each trial damages a small valid file, by bytes, cells or lines. Its reader must give a result or one of the
package's own errors, within the time and memory allowed, and with no warning from NumPy or the like. The
first file of each other outcome is kept in ``--keep``. Linux only.
"""

import argparse
import json
import random
import re
import resource
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from praatio import textgrid

import tonguearray as ta
from benchmarks.common import table
from tonguearray.errors import TongueArrayError, TongueArrayWarning
from tonguearray.io.speech.labels import read_tiers

LONGEST = 10  # CPU seconds for one file of a few kilobytes
WORDS = [
    *(
        b"",
        b" ",
        b"\n",
        b"\t",
        b",",
        b";",
        b'"',
        b"#",
        b"*",
        b"NA",
        b"nan",
        b"inf",
        b"\xff",
        b"\0",
        b"\xc2\xb2",
    ),
    *(
        b"0",
        b"-1",
        b"1e308",
        b"1e-320",
        b"9" * 12,
        b"9" * 400,
        b"1,5",
        b"x",
        b"y",
        b"time",
        b"point",
        b"frame",
    ),
    *(b"speaker", b"palate", b"Total", b"spline", b"session", b"confidence", b"," * 3000, b"<", b"{", b"["),
]
EAF = """<ANNOTATION_DOCUMENT><HEADER TIME_UNITS="milliseconds"/><TIME_ORDER>
<TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="100"/><TIME_SLOT TIME_SLOT_ID="t2" TIME_VALUE="300"/></TIME_ORDER>
<TIER TIER_ID="words" LINGUISTIC_TYPE_REF="plain"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="t1" TIME_SLOT_REF2="t2">
<ANNOTATION_VALUE>tap</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER></ANNOTATION_DOCUMENT>"""


def text(rows: list, separator: str = ",") -> bytes:
    return "".join(separator.join(map(str, row)) + "\n" for row in rows).encode()


def contour_files(folder: Path) -> dict[str, bytes]:
    angle, radius = np.linspace(0.8, -0.8, 42).round(3), 60 + np.arange(4)[:, None] + np.zeros(42)
    fans = (radius[..., None] * np.c_[np.sin(angle), np.cos(angle)]).round(2)
    few, places = fans[:, ::8], list(np.ndindex(4, 6))
    long = [
        ["speaker", "word", "frame", "point", "x", "y"],
        *(["s1", "tap", f, p, *few[f, p]] for f, p in places),
    ]
    frame = pd.DataFrame(long[1:], columns=long[0])
    frame.to_excel(folder / "a.xlsx", index=False)
    groups = [f'{name} of spline "Tongue"' for name in ("Number of points", "R mm values", "Angle values")]
    parts = np.repeat([f"tongue{p}" for p in range(6)], 2)
    return {
        "long.csv": text(long),
        "no-points.csv": text([row[:3] + row[4:] for row in long[:-1]], ";"),
        "polar.txt": text(
            [["token", "r", "theta"], *([f, radius[f, p], angle[8 * p]] for f, p in places)], " "
        ),
        "long.xlsx": (folder / "a.xlsx").read_bytes(),
        "long.parquet": frame.to_parquet(),
        "aaa.tsv": text([["s1", f / 9, "29/11/2016 15:10:47", "a b", *fans[f].flat] for f in range(4)], "\t"),
        "named.tsv": text([[f"{a}{p} Tongue" for p in range(6) for a in "XY"], *few.reshape(4, -1)], "\t"),
        "grouped.tsv": text([["Prompt", *groups], *(["a", 6, *r[::8], *angle[::8]] for r in radius)], "\t"),
        "deeplabcut.csv": text(
            [["bodyparts", *parts], ["coords", *"xy" * 6], *([f, *few[f].flat] for f in range(4))]
        ),
        "edgetrak.con": text((few + 90).swapaxes(0, 1).reshape(6, -1), "\t"),
        "cohort.csv": text([["subject", "file", "frame_rate", "age"], ["s1", "data.csv", 60, 31]]),
    }


def ema_files() -> dict[str, bytes]:
    tracks = (np.array([[20, 0, 1], [0, 1, 14], [-20, 2, 12]]) + np.sin(np.arange(6))[:, None, None]).round(2)
    names = [f"{sensor}_{axis}" for sensor in ("tt", "tb", "td") for axis in "xyz"]
    rows = np.c_[np.arange(6) / 100, tracks.reshape(6, -1)]
    est = ["EST_File Track", "DataType binary", "NumFrames 6", "NumChannels 9", "BreaksPresent false"]
    est += [*(f"Channel_{n} {name}" for n, name in enumerate(names)), "EST_Header_End\n"]
    carstens = b"AG50xDATA_V003\n00000080\nNumberOfChannels=3\nSamplingFrequencyHz=250\n".ljust(80, b"\0")
    ndi = [[n / 100, *(cell for place in tracks[n] for cell in ("OK", 1, 0, *place))] for n in range(6)]
    return {
        "wide.csv": text([["time", *names], *rows]),
        "ndi.tsv": text([["Wav Time", *["State", "Q0", "Qx", "Tx", "Ty", "Tz"] * 3], *ndi], "\t"),
        "track.ema": "\n".join(est).encode() + (100 * rows).astype("<f4").tobytes(),
        "0001.pos": carstens + np.pad(tracks, ((0, 0), (0, 0), (0, 4))).astype("<f4").tobytes(),
        "beam.txy": text([[6866 * n, *range(2000 + n, 34000, 2000)] for n in range(6)], "\t"),
    }


def label_files(folder: Path) -> dict[str, bytes]:
    phones, grid = [(0.1, 0.2, "t"), (0.2, 0.35, "a")], textgrid.Textgrid(0, 1)
    grid.addTier(textgrid.IntervalTier("phones", phones, 0, 1))
    grid.save(str(folder / "a.TextGrid"), "long_textgrid", includeBlankSpaces=True)
    return {
        "praat.TextGrid": (folder / "a.TextGrid").read_bytes(),
        "htk.lab": text([[int(a * 1e7), int(b * 1e7), label] for a, b, label in phones], " "),
        "usc.trans": text([[*phone, "tap", "a tap"] for phone in phones]),
        "mfa.csv": text(
            [["Begin", "End", "Label", "Type", "Speaker"], *([*p, "phones", "s1"] for p in phones)]
        ),
        "mfa.json": json.dumps({"tiers": {"phones": {"type": "interval", "entries": phones}}}).encode(),
        "audacity.txt": text(phones, "\t"),
        "elan.txt": text([["words", "", "00:00:00.100", "00:00:00.300", "tap"]] * 2, "\t"),
        "elan.eaf": EAF.encode(),
    }


def damaged(content: bytes, chance: random.Random) -> bytes:
    """Replace, repeat, drop or swap some bytes, cells or lines, or cut the end off."""
    for _ in range(chance.choice([1, 1, 2, 4])):
        pieces = re.split(chance.choice([rb"(.)", rb'([^\s,;"]+)', rb"(.*\n)"]), content)
        here, there = (chance.randrange(len(pieces)) | 1 for _ in range(2))
        other = b"".join(pieces[there : there + 1])
        new = chance.choice([*chance.choices(WORDS, k=4), b"", other, other * 3, chance.randbytes(4)])
        content = b"".join([*pieces[:here], new, *(pieces[here + 1 :] if chance.random() < 0.9 else ())])
    return content


def outcome(read: Callable, path: Path) -> str:
    signal.setitimer(signal.ITIMER_PROF, LONGEST)
    try:
        read(path)
    except TongueArrayError as error:
        return "out of memory" if isinstance(error.__cause__, MemoryError) else "refused"
    except (Exception, KeyboardInterrupt) as error:
        place = [
            frame for frame in traceback.extract_tb(error.__traceback__) if "tonguearray" in frame.filename
        ]
        return f"{type(error).__name__} at {Path(place[-1].filename).name}:{place[-1].lineno}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "read"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--megabytes", type=int, default=1000, help="beyond what the libraries take")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, default=Path("fuzz-failures"))
    options = parser.parse_args()
    chance, counts = random.Random(options.seed), Counter[str]()
    signal.signal(signal.SIGPROF, signal.default_int_handler)  # a hang ends as a KeyboardInterrupt
    with TemporaryDirectory() as name:
        folder = Path(name)
        readers = {partial(ta.io.read_contours, mm_per_pixel=1): contour_files(folder)}
        (folder / "data.csv").write_bytes(next(iter(readers.values()))["long.csv"])
        readers |= {ta.io.read_ema: ema_files(), read_tiers: label_files(folder)}
        seeds = []
        for number, (reader, files) in enumerate(readers.items()):
            for file, content in files.items():
                path = folder / file if number < 2 else folder / "labels" / file
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(content)
                read = partial(reader, points=6) if file == "no-points.csv" else reader
                read(path)  # it must be valid to begin with
                seeds.append((read, path, content))
        used = 1024 * int(Path("/proc/self/status").read_text().partition("VmData:")[2].split()[0])
        resource.setrlimit(resource.RLIMIT_DATA, (used + options.megabytes * 10**6,) * 2)
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", TongueArrayWarning)
        end = time.monotonic() + options.seconds
        while time.monotonic() < end:
            read, path, content = chance.choice(seeds)
            path.write_bytes(damaged(content, chance))
            counts[result := outcome(read, path)] += 1
            if result not in ("read", "refused") and counts[result] == 1:
                options.keep.mkdir(exist_ok=True)
                (options.keep / f"{result} {path.name}").write_bytes(path.read_bytes())
    table([{"outcome": result, "files": count} for result, count in counts.most_common()])
    if counts.keys() - {"read", "refused"}:
        sys.exit(f"The files that failed are in {options.keep}.")


if __name__ == "__main__":
    main()
