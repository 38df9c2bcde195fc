"""Every benchmark but the fuzzer, in turn, after setting up the peers.

It takes hours, and needs two idle cores, the public data, and R with mgcv and lmerTest.
"""

import subprocess
import sys

from benchmarks import peers

RUNS = (
    "registration",
    "registration frames --peers",
    "kernels",
    "atlas",
    "timing",
    "reconstruct",
    "segment",
    "articulation",
    "patients",
    "speech",
    "cutting",
    "components",
    "tagged",
    "measures",
    "gestures",
    "contrasts",
    "contrasts planted shuffles atlas_shuffles halves sessions",
    "designs",
    "mixed_models",
    "contours",
    "contours uneven scale",
    "contours_tracings",
    "contours_ema",
    "scaling cohort",
    "scaling long",
    "scaling mean",
    "scaling cores",
    "corpora clips",
    "corpora many",
    "corpora ema",
    "corpora tenfold",
    "corpora realtime",
    "corpora frame",
    "tables",
    "commands",
)

peers.python()
for run in RUNS:
    print(f"## python -m benchmarks.{run}\n", flush=True)
    subprocess.run([sys.executable, "-m", *f"benchmarks.{run}".split()], check=True)
