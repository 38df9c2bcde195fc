from dataclasses import dataclass

import numpy as np

from tonguearray.cine.packing import packed, unpacked
from tonguearray.grid import Grid, scaling
from tonguearray.store.parts import Parts


@dataclass
class Record:
    grids: list[list[Grid]]
    lag: int
    folded: bool


def test_nested_records_come_back_from_a_part_with_their_types(tmp_path):
    grids = [Grid((1, 2, 3), scaling(side)) for side in (1, 2)]
    record, parts = Record([grids, [], grids[:1]], -2, True), Parts(tmp_path)
    parts.save("one", packed(record) | {"other": np.zeros(2)})
    found = unpacked(Record, parts.load("one"))
    assert found == record
    assert (type(found.lag), type(found.folded), found.grids[0][0].shape) == (int, bool, (1, 2, 3))
    assert len({*grids, *found.grids[0]}) == 2  # grids differ by their affines, and copies are one key
