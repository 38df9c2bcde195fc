import io
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import click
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


def test_help_needs_none_of_the_large_libraries():
    code = "import sys, tonguearray.cli; assert not {'numpy', 'xarray', 'dask'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


IMPORTS = """
import gc, importlib, logging, os, pkgutil, signal, sys, threading, warnings

import dask, matplotlib, numcodecs.blosc, numpy, pandas, xarray, zarr

def state():
    return {
        "environment": dict(os.environ),
        "import hooks": list(sys.meta_path),
        "garbage collection": (gc.get_threshold(), gc.get_freeze_count()),
        "threads": threading.active_count(),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "logging": (logging.root.level, list(logging.root.handlers)),
        "warnings": (list(warnings.filters), warnings.showwarning),
        "Blosc": (numcodecs.blosc.use_threads, numcodecs.blosc.get_nthreads()),
        "NumPy": (numpy.geterr(), numpy.get_printoptions()),
        "Dask": repr(dask.config.config),
        "xarray": dict(xarray.get_options()),
        "Zarr": repr(zarr.config.to_dict()),
        "matplotlib": repr(matplotlib.rcParams),
    }

for library in sys.argv[1:]:  # what these change as they are imported is their own affair
    importlib.import_module(library)
before = state()
import tonguearray
for module in pkgutil.walk_packages(tonguearray.__path__, "tonguearray."):
    importlib.import_module(module.name)
changed = [name for name, value in state().items() if value != before[name]]
assert not changed, changed
"""


def test_importing_the_package_changes_nothing_in_the_process():
    root = Path(__file__).parents[2]
    lines = "".join(path.read_text("utf-8") for path in (root / "tonguearray").rglob("*.py"))
    libraries = set(re.findall(r"^(?:import|from) (?!tonguearray\b)([\w.]+)(?: import|$| as)", lines, re.M))
    subprocess.run([sys.executable, "-c", IMPORTS, *sorted(libraries)], check=True, cwd=root)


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


def parsed(*line):
    group = Commands("group", "")

    @group.add()
    def try_it(
        method: Annotated[Literal["rbf", "linear"] | None, Option(help="")] = None,
        names: Annotated[list[str] | None, Option(help="", commas=True)] = None,
        points: Annotated[Sequence[int], Option(help="", commas=True)] = (5, 10),
        scores: Annotated[list[float] | None, Option(help="", commas=True)] = None,
    ):
        return method, names, points, scores

    return group(["try_it", *line], standalone_mode=False)


def test_lists_with_commas_add_up():
    assert parsed() == (None, None, [5, 10], None)
    assert parsed(
        *("--method", "RBF", "--names", "a, b", "--names", "c,", "--scores", "-2,0.5"),
        *("--points", "1,8-10", "--points", "3"),
    ) == ("rbf", ["a", "b", "c"], [1, 8, 9, 10, 3], [-2, 0.5])


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--method", "cubic", "'rbf', 'linear'"),
        ("--points", "1,8,18-10", "18-10 runs backwards"),
        ("--points", "1.5", "not a whole number"),
        ("--points", "0-99999999999", "at most 100,000"),
        ("--scores", "1,x", "'x' is not a valid float"),
        ("--names", ",", "at least one"),
    ],
)
def test_a_wrong_value_is_named_with_its_option(option, value, message):
    with pytest.raises(click.BadParameter, match=message) as error:
        parsed(option, value)
    assert option in error.value.format_message()


def test_a_wrong_option_is_a_message(cli):
    status, printed = cli("atlas", "build", "cine.zarr", "--frames", "many")
    assert status == 2 and "--frames" in printed and "'many'" in printed


def test_a_subject_whose_name_holds_a_comma_can_be_copied(cli, tmp_path):
    ta.write_store(cine(["Smith, Ann", "bob"]), tmp_path / "all.zarr")
    assert cli("copy", tmp_path / "all.zarr", "--subjects", "Smith, Ann", "-o", tmp_path / "ann.zarr")[0] == 0
    assert ta.open_store(tmp_path / "ann.zarr").subject.values.tolist() == ["Smith, Ann"]
