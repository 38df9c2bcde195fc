import pytest

from tonguearray.measures.signals import usual_signals
from tonguearray.sensors import on_tongue, site_of


def test_the_tongues_sensors_run_from_front_to_back():
    assert on_tongue(["TR", "TB", "TT", "UL", "JAW"]) == ["TT", "TB", "TR"]
    assert on_tongue(["tongue back", "Tongue_Tip", "TM", "TB_L"]) == ["Tongue_Tip", "TM", "tongue back"]
    assert on_tongue(["T3", "MNI", "T2", "T1"]) == ["T1", "T2", "T3"]


@pytest.mark.parametrize(
    ("name", "site"),
    [("ULip", "upper lip"), ("lip_lower", "lower lip"), ("MNI", "jaw"), ("JAWL", "other"), ("Ch4", "")],
)
def test_a_name_tells_the_site(name, site):
    assert site_of(name) == site


@pytest.mark.parametrize(
    "names", [["tongue_tip", "tongue_body", "tongue_back"], ["TBl", "TB1", "TB2"], ["T1", "T3", "T4"]]
)
def test_coronals_follow_the_front_sensor_and_velars_the_rear_one(names):
    assert usual_signals("tkp", names) == {"t": names[0], "k": names[-1], "p": ""}
