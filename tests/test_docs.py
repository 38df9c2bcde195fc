"""The manual stays true: its commands and snippets run, its links lead somewhere, its names exist."""

import doctest
import inspect
import operator
import re
import shlex
import shutil
from pathlib import Path

import pytest
from matplotlib import pyplot

import tonguearray as ta
from tonguearray.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "stores/README.md"]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo's folder, made by the example in its docstring."""
    folder = tmp_path_factory.mktemp("docs")
    with pytest.MonkeyPatch.context() as smaller:
        for name, value in {"SUBJECTS": 4, "FRAMES": 10, "SHAPE": (36, 36, 24)}.items():
            smaller.setattr(f"tonguearray.phantom.demo.{name}", value)
        smaller.chdir(folder)
        example = doctest.DocTestParser().get_doctest(ta.phantom.run_demo.__doc__, {"ta": ta}, "", None, 0)
        assert doctest.DocTestRunner().run(example).failed == 0
    return folder / "study"


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(read(p))], ids=lambda page: page.name)
def test_commands_and_snippets_run(page, cli, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(lambda: pyplot.close("all"))  # other tests check that no figure is left open
    names = {"__name__": "snippet"}
    for language, code in BLOCK.findall(read(page)):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "tonguearray"
            if arguments[0] == "demo":  # several pages start from it, so it runs once
                shutil.copytree(request.getfixturevalue("demo"), (*arguments, "tonguearray-demo")[1])
            else:
                status, said = cli(*arguments)
                assert status == 0, f"{line}\n{said}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_reference_has_every_command_and_only_real_functions():
    text = read(ROOT / "docs/reference.md")
    for name, command in app.commands.items():
        for words in [f"{name} {sub}" for sub in getattr(command, "commands", ())] or [name]:
            assert f"`{words}`" in text
    for name in re.findall(r"`ta\.([\w.]+)`", text):
        assert callable(operator.attrgetter(name)(ta))


def test_every_public_function_is_in_the_reference_or_among_the_figures():
    reference, figures = read(ROOT / "docs/reference.md"), read(ROOT / "docs/reports.md")
    missing = [
        f"{folder}.{name}"
        for folder in ta.__all__
        for name in getattr(getattr(ta, folder), "__all__", ())
        if inspect.isfunction(function := getattr(getattr(ta, folder), name))
        and function is not getattr(ta, name, None)
        and f"`ta.{folder}.{name}`" not in reference
        and not (folder == "report" and f"`{name}`" in figures)
    ]
    assert not missing


def test_the_readme_lists_every_page():
    table = read(ROOT / "README.md").partition("## Manual")[2]
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in table]
