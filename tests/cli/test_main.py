import io
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest

import tonguearray as ta
from tests.store.cohorts import cine
from tonguearray.cli import main
from tonguearray.cli.parsing import Argument, Commands, Option


def test_a_name_that_the_output_cannot_encode_is_spelt_out(tmp_path, monkeypatch):
    ta.write_store(cine(["Łucja"]), tmp_path / "c.zarr")
    log = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr("sys.stdout", log)
    monkeypatch.setattr("sys.argv", ["tonguearray", "info", str(tmp_path / "c.zarr")])
    with pytest.raises(SystemExit) as stop:
        main()
    assert not stop.value.code and rb"\u0141ucja" in log.buffer.getvalue()


def test_lack_of_memory_is_a_message(cli, monkeypatch):
    monkeypatch.setattr("tonguearray.store.summary", lambda _: bytearray(1 << 62))
    status, printed = cli("info", "any.zarr")
    assert status == 1 and "not enough memory" in printed


STARTS = """
import sys, tonguearray.cli
assert not {"numpy", "xarray", "dask"} & set(sys.modules)
with tonguearray.cli.quick_process():
    import tonguearray.io.images.volume, tonguearray.store.describing
    assert not {"pandas", "dask", "pydicom"} & set(sys.modules)
    import dask.array
    assert dask.array.ones(2).sum().compute() == 2
    assert not {"scipy.sparse", "jinja2", "tornado"} & set(sys.modules)
    import scipy.sparse, jinja2
    import tonguearray.measures.movements, tonguearray.contours.ema, tonguearray.contours.training.fitting
    slow = {"numba", "ftfy", "pyarrow", *("scipy." + n for n in ("signal", "optimize", "interpolate"))}
    assert not slow & set(sys.modules), slow & set(sys.modules)
"""


def test_a_command_imports_only_what_it_needs():
    subprocess.run([sys.executable, "-c", STARTS], check=True, cwd=Path(__file__).parents[2])


def test_options_reach_a_command_as_its_annotations_say():
    group, given = Commands("group", ""), []

    @group.add()
    def try_it(
        paths: Annotated[list[Path], Argument(help="")],
        up_axis: Annotated[str, Option(help="")] = "y",
        where: Annotated[list[str] | None, Option("--where", "-w", help="")] = None,
        span: Annotated[tuple[int, float] | None, Option(help="")] = None,
        align: Annotated[bool | None, Option(help="")] = None,
        audio: Annotated[bool, Option(help="")] = True,
        polar: Annotated[bool, Option("--polar", help="")] = False,
    ):
        given.append((paths, up_axis, where, span, align, audio, polar))

    for line in ("a", "a --up-axis -y -w b --where c --span 1 -2.5 --no-align --no-audio --polar d"):
        group(["try_it", *line.split()], standalone_mode=False)
    assert given == [
        ([Path("a")], "y", None, None, None, True, False),
        ([Path("a"), Path("d")], "-y", ["b", "c"], (1, -2.5), False, False, True),
    ]


def test_a_wrong_option_is_a_message(cli):
    status, printed = cli("atlas", "build", "cine.zarr", "--frames", "many")
    assert status == 2 and "--frames" in printed and "'many'" in printed


def test_a_subject_whose_name_holds_a_comma_can_be_copied(cli, tmp_path):
    ta.write_store(cine(["Smith, Ann", "bob"]), tmp_path / "all.zarr")
    assert cli("copy", tmp_path / "all.zarr", "--subjects", "Smith, Ann", "-o", tmp_path / "ann.zarr")[0] == 0
    assert ta.open_store(tmp_path / "ann.zarr").subject.values.tolist() == ["Smith, Ann"]
