"""An atlas of a sentence that is cut from between two others, against that of the sentence alone.

python -m benchmarks.cutting [SENTENCE BEFORE, SENTENCE, SENTENCE AFTER]
"""

import sys
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

import tonguearray as ta
from benchmarks import scoring
from benchmarks.common import table
from benchmarks.speech import Builder, cohort, split_halves
from tonguearray.blocks import padded
from tonguearray.io.speech.labels import tiers_of
from tonguearray.io.speech.recording import Speech, speech_variables

RATE = 23.18


def joined(sentences: list[str]) -> xr.Dataset:
    """Each speaker's three sentences end to end, with a tier that names them."""
    parts = [cohort(sentence) for sentence in sentences]
    parts = [each.sel(subject=parts[1]["subject"]) for each in parts]
    lengths = np.array([each["length"].values for each in parts]).T
    long = parts[1].drop_dims("frame").assign(length=("subject", lengths.sum(axis=1)))
    for name in ("image", "mask", "has_mask"):
        own = [
            [each[name].values[n, :count] for each, count in zip(parts, row, strict=True)]
            for n, row in enumerate(lengths)
        ]
        long[name] = parts[1][name].dims, padded([*map(np.concatenate, own)])
    time = padded([np.arange(count) / RATE for count in long["length"].values])
    ends = lengths.cumsum(axis=1) / RATE
    tiers = [tiers_of([("sentences", [*zip([0, *own[:-1]], own, sentences, strict=True)])]) for own in ends]
    long = long.assign_coords(frame=np.arange(time.shape[1]), time=(("subject", "frame"), time))
    return long.assign(speech_variables([{"": Speech(own)} for own in tiers]))


if __name__ == "__main__":
    sentences, rows = sys.argv[1:] or ["392", "393", "394"], []
    long = joined(sentences)
    studies = {"alone": cohort(sentences[1]), "cut": ta.annotations.cut(long, match=sentences[1])}
    with TemporaryDirectory() as folder:
        build = Builder(folder)
        for name, cine in studies.items():
            atlas = build(cine)
            dice = [
                scoring.dice(own, atlas["mask"]) for own in ta.atlas.aligned(atlas, cine, name="mask").values
            ]
            fields, mode = split_halves(cine, build)
            row = {"from": name, "speakers": atlas.sizes["subject"], "frames": atlas.sizes["frame"]}
            rows.append(row | {"Dice": np.mean(dice), "halves: fields": fields, "halves: mode 1": mode})
    table(rows)
