import re

from hypothesis import given
from hypothesis import strategies as st

from tonguearray.outputs import file_names

AWKWARD = ["..", "a/b", "a_b", "A_B", "a_b_2", "con", "-rf", "", "é", "e\u0301", "C:\\x", "舌" * 200]


@given(st.lists(st.sampled_from(AWKWARD) | st.text(max_size=4), unique=True))
def test_file_names_are_safe_and_distinct(names):
    chosen = file_names(names)
    assert set(chosen) == set(names) and len({name.casefold() for name in chosen.values()}) == len(names)
    for name in chosen.values():
        assert re.fullmatch(r"\w[\w-]*", name) and name.lower() != "con" and len(name.encode()) < 255


def test_a_safe_name_is_kept():
    assert file_names(["a/b", "a_b", "F-1"]) == {"a/b": "a_b_2", "a_b": "a_b", "F-1": "F-1"}
