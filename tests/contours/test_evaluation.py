import numpy as np
import pytest

import tonguearray as ta
from tonguearray.report.pages.evaluation import FIGURES, against_contours

SMALL = {"landmark_counts": (2,), "missing": (0.6,), "repeats": 1}


def test_the_papers_findings_hold_on_the_phantom(speakers):
    result = ta.contours.evaluate(
        speakers.contour[:2, :200], landmarks=[1, 8, 18], contours=(10, 40), **SMALL
    )
    assert result.subject.values.tolist() == ["s02"]
    for gaps in ("random", "runs"):
        error = against_contours(result, gaps).squeeze().to_pandas()
        assert error.notna().all(axis=None)
        assert error.loc[10, "adaptation"] < error.loc[10, ["retraining", "paper's adaptation"]].min()
        assert error.loc[40, "baseline"] < error.loc[40, "adaptation"] < error.loc[10, "adaptation"]
        assert error.loc[40, "adaptation"] < error.loc[40, "adaptation after mean imputation"]
    baseline = result.error.sel(approach="baseline").groupby("landmark_count").mean(...)
    assert baseline[0] > baseline[1]

    drawn = FIGURES["figure4"](result).axes[0].lines
    adapted = against_contours(result, "random").sel(approach="adaptation").values.ravel()
    assert any(np.array_equal(line.get_ydata(), adapted) for line in drawn)


def test_one_speaker_has_nothing_to_adapt_and_too_many_contours_are_skipped(speakers):
    result = ta.contours.evaluate(speakers.contour[0, :50], contours=(10, 500), **SMALL)
    error = against_contours(result, "random").squeeze()
    assert error.sel(approach="retraining").notnull().values.tolist() == [True, False]
    assert error.sel(approach="adaptation").isnull().all()
    assert all(draw(result).axes for draw in FIGURES.values())


def test_other_contours_can_be_the_reference(speakers):
    own, other = speakers.contour[1, :40], speakers.contour[0, :40]
    result = ta.contours.evaluate(own, reference=other, contours=(10,), **SMALL)
    assert result.error.sel(approach="adaptation").notnull().all()
    assert len(result.attrs["inputs"].split()) == 2


def test_an_unknown_reference_is_refused(speakers):
    with pytest.raises(ta.InputError, match="s01, s02, s03, s04"):
        ta.contours.evaluate(speakers, reference="s09")
