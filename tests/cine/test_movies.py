import numpy as np
import pytest

import tonguearray as ta
from tonguearray.cine.movies import movies_of
from tonguearray.store.parts import Parts
from tonguearray.store.stage import staging


def test_any_frames_come_back_without_their_padding(tmp_path):
    random = np.random.default_rng(0)
    arrays = {"long": random.random((150, 9, 8, 1)), "short": random.random((3, 7, 8, 1))}
    cine = ta.io.cine_from_arrays(arrays, affine=np.eye(4), frame_rate=20).load()
    cine["image"][0, 70], cine["image"][0, 5, 0, 0] = 3, np.inf
    with staging(tmp_path / "out") as stage:
        long, short = movies_of(cine, stage)
        np.testing.assert_allclose(long.read([149, 0, 64, 63]), arrays["long"][[149, 0, 64, 63]], 1e-6)
        np.testing.assert_allclose(short.stack([2]).values[0, 0], arrays["short"][2, ..., 0], 1e-6)
        assert np.isnan(short.read([3, 149])).all()
        assert np.isnan(long.read([5, 70])).sum(axis=(1, 2, 3)).tolist() == [1, 72]
        assert not short.read([0], "mask").any()
        np.testing.assert_array_equal(long.during(slice(60, 69)).read([0, 8]), long.read([60, 68]))
        assert np.isnan(short.during(slice(2, 5)).read([0, 1])).all(axis=(1, 2, 3)).tolist() == [False, True]
    assert (np.flatnonzero(~long.measured).tolist(), short.measured.sum()) == ([70], 3)


@pytest.mark.parametrize(("place", "cut"), [(3, False), (-1, False), (-1, True), (0, True)])
def test_a_damaged_part_is_refused_and_then_dropped(tmp_path, place, cut):
    parts = Parts(tmp_path)
    parts.save("a/b", {"none": np.empty((0, 2)), "text": "é", "zeros": np.zeros(3)})
    assert parts.load("a/b", "text") == {"text": "é"}
    (path,) = parts.under("a")
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content[:place] if cut else content)
    with pytest.raises(ta.StoreError, match="missing or damaged"):
        parts.load("a/b", "zeros")
    parts.drop_damaged()
    assert not parts.has("a/b")
