"""Contrasts beside R's lmerTest, fitted at each place: estimates, standard errors and CPU time.

It needs R with lmerTest (Debian's r-cran-lmertest).
"""

import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import tonguearray as ta
from benchmarks import studies
from benchmarks.common import cpu_time, table
from tonguearray.tasks import one_thread

# The columns a and b are -0.5 or 0.5, x is standardised, and the levels of w count alike.
LMER = """
suppressMessages(library(lmerTest))
options(contrasts = c("contr.sum", "contr.poly"))
given <- commandArgs(TRUE)
d <- read.csv(given[1], stringsAsFactors = TRUE)
for (place in grep("^place_", names(d), value = TRUE)) {
  d$y <- d[[place]]
  took <- system.time(fit <- suppressMessages(suppressWarnings(lmer(as.formula(given[2]), d))))
  cat(coef(summary(fit))[given[3], 1:3], took[[1]] + took[[2]], "\\n")
}
"""
MODELS = {
    "a covariate": (
        "y ~ a * w + x + (a + x | speaker) + (1 | speaker:w)",
        "a",
        {"adjust_for": "x", "items": False},
    ),
    "an interaction": (
        "y ~ a * b * w + ({} | speaker) + (1 | speaker:w)",
        "a:b",
        {"interaction": "b", "items": False},
    ),
    "by-word effects": ("y ~ a * w + (a | speaker) + (1 | speaker:w) + (1 | word)", "a", {}),
}


def coded(data, **columns):
    """Return ``(token, ...)`` values with the columns under the models' names."""
    found = {name: data[column].values for name, column in columns.items()}
    found |= {name: (found[name] == max(found[name])) - 0.5 for name in "ab"}
    found["x"] = (found["x"] - found["x"].mean()) / found["x"].std()
    return data.reset_coords(drop=True).assign_coords({name: ("token", each) for name, each in found.items()})


def in_one_row(tokens):
    """Return all contours along one dimension of tokens, with their ``number`` in the session."""
    contour = tokens["contour"].load().assign_coords(number=tokens["token"]).stack(row=("subject", "token"))
    contour = contour.dropna("row", how="all").reset_index("row").drop_vars("token")
    return contour.rename(row="token").transpose("token", ...)


def cases():
    """Yield each study's name, its tokens, and the slopes that vary by speaker in an interaction."""
    columns = {"speaker": "subject", "a": "place", "b": "voicing", "w": "vowel"}
    knots = in_one_row(ta.annotations.tokens(studies.knots()))
    yield "Coretta's knots", coded(knots, word="word", x="duration", **columns), "a * b"
    fans = in_one_row(studies.closures())
    shown = fans.isel(space=0).notnull().groupby("subject").mean().min("subject") > 0.5
    yield (
        "Coretta's fans",
        coded(fans.isel(point=shown.values), word="prompt", x="number", **columns),
        "a * b",
    )
    words, columns = studies.wieling(studies.wieling_table(None), 21), {"a": "sound", "b": "lang", "w": "loc"}
    yield "Wieling", coded(words, speaker="speaker", word="word", x="samples", **columns), "a"


def main(folder):
    rows = []
    (folder / "fit.R").write_text(LMER)
    for study, data, slopes in cases():
        columns = {name: each.values for name, each in data.coords.items() if each.dims == ("token",)}
        places = pd.DataFrame(data.values.reshape(len(data), -1)).add_prefix("place_")
        places.assign(**columns).to_csv(folder / "tokens.csv", index=False)
        for model, (formula, term, options) in MODELS.items():
            ours = partial(ta.stats.contrast, data, by="a", within="w", align=False, **options)
            with one_thread():
                command = ["Rscript", folder / "fit.R", folder / "tokens.csv", formula.format(slopes), term]
                estimate, se, _, took = np.loadtxt(subprocess.check_output(command, text=True).splitlines()).T
                found, seconds = min((cpu_time(ours) for _ in range(5)), key=lambda each: each[1])
            apart, ratio = (
                abs(found["difference"].values.ravel() - estimate) / se,
                found["se"].values.ravel() / se,
            )
            rows.append(
                {
                    "study": study,
                    "model": model,
                    "places": len(se),
                    "estimates apart, in SE: median": np.median(apart),
                    "most": apart.max(),
                    "our SE over lmer's: least": ratio.min(),
                    "median": np.median(ratio),
                    "most ": ratio.max(),
                    "our CPU s": seconds,
                    "lmer's": took.sum(),
                }
            )
    table(rows)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
