from functools import partial

import dask.array as da
import dask.callbacks
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from tonguearray.blocks import Span, assembled, filled_boxes, lengths, padded, piece, spans
from tonguearray.tasks import compute, task


def rows_of(counts):
    return [np.random.default_rng(n).random((count, 3), np.float32) for n, count in enumerate(counts)]


@pytest.mark.parametrize("kind", ["memory", "dask", "assembled"])
@given(counts=st.lists(st.integers(0, 9), min_size=1, max_size=3).filter(any), most=st.integers(2, 5))
def test_cutting_and_assembling_gives_the_array_back(kind, counts, most):
    rows = rows_of(counts)
    truth = padded(rows)
    given = {
        "memory": truth,
        "dask": da.from_array(truth, (2, 4, 2)),
        "assembled": assembled(truth.shape, "f4", {Span(n, 0, len(row)): row for n, row in enumerate(rows)}),
    }[kind]
    data = xr.Dataset({"position": (("subject", "frame", "point"), given)})
    assert lengths(data).tolist() == counts
    blocks = {span: task(np.negative, piece(data.position, span)) for span in spans(counts, given, most=most)}
    assert sum(span.stop - span.start for span in blocks) == sum(counts)
    result = assembled((*truth.shape[:2], 4), "f4", blocks)
    np.testing.assert_array_equal(result.compute(), padded(-truth, (max(counts), 4)), strict=True)
    np.testing.assert_array_equal(
        compute([piece(result, (-1, slice(None, None, -2), 1))])[0], -truth[-1, ::-2, 1]
    )


def test_padding_has_no_boxes():
    blocks = {Span(0, 0, 5): partial(np.ones, 5), Span(2, 0, 10**6): partial(np.ones, 10**6)}
    boxes = list(filled_boxes(assembled((3, 10**6), float, blocks), (1, 10**5), step=4))
    assert boxes[0] == (slice(0, 1), slice(0, 8)) and len(boxes) == 11


def test_short_recordings_share_tasks_and_a_long_one_spreads():
    counts = [2] * 2000 + [40_000]
    array = np.broadcast_to(np.float32(1), (len(counts), max(counts), 84, 84))
    blocks, ran = spans(counts, array), []
    assert sum(span.subject == 2000 for span in blocks) == 157
    with dask.callbacks.Callback(pretask=lambda key, *_: ran.append(key)):
        assert sum(compute([task(len, piece(array, span)) for span in blocks])) == sum(counts)
    assert len(ran) < 200


def test_a_task_that_several_need_runs_once():
    ran = []
    shared = task(lambda: ran.append(1) or 2)
    tasks = [task(lambda n, more: n * more["a"][0], n, more={"a": [shared]}) for n in range(3)]
    assert compute(tasks) == [0, 2, 4] and ran == [1]
