import numpy as np
import pytest

import tonguearray as ta
from tonguearray.store.selecting import select


@pytest.fixture(scope="module")
def traced():
    made = ta.phantom.contour_cohort(2, frames=75, points=5)
    names = made["recording"].values
    return made.assign_coords(recording=(("subject", "frame"), [names[0], names[1, ::-1]]))


def test_a_recording_is_found_wherever_each_subject_has_it(traced):
    part = select(traced, recordings=["take001"])
    kept = part["contour"].notnull().all(["point", "space"])
    assert [part["frame"][row].values.tolist() for row in kept] == [[*range(25)], [*range(50, 75)]]
    np.testing.assert_array_equal(part["contour"][1, 25:], traced["contour"][1, 50:])


def test_frames_are_numbers_or_ranges(traced):
    assert select(traced, frames=[7, range(70, 10**15, 2)])["frame"].values.tolist() == [7, 70, 72, 74]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"subjects": ["s3"]}, "'s3'. It has s01, s02"), ({"frames": [3, 75]}, "no frame 75.*from 0 to 74")],
)
def test_what_is_not_there_is_named(traced, options, message):
    with pytest.raises(ta.InputError, match=message):
        select(traced, **options)
