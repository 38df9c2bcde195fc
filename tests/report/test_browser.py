"""The pages in real browsers."""

import io
import json
import re
import shutil
import subprocess
import time
from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr
from PIL import Image

import tonguearray as ta
from tests.report.firefox import firefox
from tests.results import MUSCLES, NAMES
from tonguearray.cine.planes import centre_of, planes_of
from tonguearray.grid import grid_of

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")

# The canvas's red, green and blue at the middles of a slice's voxels.
READ_CANVAS = """(canvas, [rows, columns]) => {
    const {data, width, height} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const middles = (length, size) => Array.from({length}, (_, n) => Math.floor((n + 0.5) * size / length));
    return JSON.stringify(middles(rows, height).map(y => middles(columns, width).map(
        x => [...data.subarray(4 * (y * width + x), 4 * (y * width + x) + 3)])));
}"""
COUNT_COLOUR = """(canvas, hex) => {
    const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const wanted = [1, 3, 5].map(at => parseInt(hex.slice(at, at + 2), 16));
    let count = 0;
    for (let n = 0; n < data.length; n += 4) count += wanted.every((level, k) => data[n + k] === level);
    return count;
}"""
# What the page says, with its own clock and the sound's, at the next change of frame.
NEXT_FRAME = """() => new Promise(done => new MutationObserver(() => done([
    document.querySelector(".state").textContent,
    performance.now() / 1000,
    document.querySelector("audio").currentTime,
])).observe(document.querySelector(".state"), {childList: true}))"""
QUARTER_SPEED = """() => Object.assign(document.querySelector("[aria-label=Speed]"), {value: "quarter speed"})
    .dispatchEvent(new Event("change"))"""
DECODED_SOUND = """async () => {
    const textContent = "window.heard = waveFile(viewers[0].recording.sound)";
    document.body.append(Object.assign(document.createElement("script"), {textContent}));
    const file = await window.heard.arrayBuffer();
    const sound = await new OfflineAudioContext(1, 1, 8000).decodeAudioData(file);
    return [sound.sampleRate, Array.from(sound.getChannelData(0), value => +value.toFixed(2))];
}"""
FIRST_RING = """() => {
    const {scene, lines: [[{width, height}]]} = viewers[0], [[, at]] = scene.places;
    scene.moveTo({2: Math.round(at[2])});
    return {x: (at[0] + 0.5) * width / scene.size[0], y: (at[1] + 0.5) * height / scene.size[1]};
}"""
TYPE_TIME = """() => Object.assign(document.querySelector("[aria-label='Time (s)']"), {value: 10})
    .dispatchEvent(new Event("change"))"""
SOUND_STARTS_AT = """() => {
    document.querySelector(".play").click();
    const time = document.querySelector("audio").currentTime;
    document.querySelector(".play").click();
    return time;
}"""
READY = """async () => {
    while (!document.querySelector(".viewer.ready")) await new Promise(done => setTimeout(done, 20));
}"""


def viewer(page, title):
    return page.locator(f'.viewer[aria-label="{title}"]')


def control(part, name):
    return part.get_by_label(name, exact=True)


def state(part):
    return part.locator(".state").inner_text()


def choose(part, name, **option):
    control(part, name).select_option(**option)
    part.page.wait_for_selector(".viewer:not(.ready)", state="detached")


def pixels(part, shape, panel=0):
    return np.array(json.loads(part.locator(".stage canvas").nth(panel).evaluate(READ_CANVAS, shape)))


def count(part, colour, panel=0):
    return part.locator(".stage canvas").nth(panel).evaluate(COUNT_COLOUR, colour)


def mismatch(part, plane, volume, panel=0):
    """One less the correlation of a canvas with a volume's slice, away from the letters at the edges."""
    shown, expected = pixels(part, plane.grid.shape[1:], panel)[..., 0], np.nan_to_num(plane.cut(volume))
    return 1 - np.corrcoef(shown[5:-5, 5:-5].ravel(), expected[5:-5, 5:-5].ravel())[0, 1]


@pytest.fixture(scope="module")
def atlas_page(tmp_path_factory):
    """Gives the page of an atlas that has left a speaker out, and has a mode that is only noise."""
    path = tmp_path_factory.mktemp("atlas") / "page.html"

    def written(atlas, cine):
        if not path.exists():
            marked = atlas.assign(
                exclusion=("subject", ["", "", "is <b>blank", ""]),
                head_movement=0 * atlas["similarity"] + 3.25 * (atlas["frame"] == 2),
                mode_reliability=0 * atlas["explained_variance"] + (atlas["mode"] != 1),
            )
            ta.report.write_page(marked, path, cine=cine, title="<u>&amp;")
        return path

    return written


def test_an_atlas_shows_every_slice_speaker_and_mode_as_the_library_has_them(opened, result, atlas_page):
    atlas = result("atlas")
    page, grid, images = opened(atlas_page(atlas, result("cine"))), grid_of(atlas), atlas["image"].values
    movie, planes = viewer(page, "Movie"), planes_of(grid, centre_of(atlas))
    assert movie.locator(".key span").all_inner_texts() == ["mask", *MUSCLES.values()]
    assert {"<hr>", "=1+1", NAMES[0]} <= set(page.locator("td").all_inner_texts())
    control(movie, "Outlines").uncheck()
    control(movie, "Frame").fill("3")
    assert 3 * mismatch(movie, planes[0], images[3]) < mismatch(movie, planes[0], images[0])
    for panel, name in enumerate(["Sagittal slice", "Coronal slice", "Axial slice"]):
        control(movie, name).fill(str(int(control(movie, name).input_value()) + 3))
        step = np.diag([1, 1, -1])[panel] * 3 * grid.spacing.max()
        moved = planes_of(grid, centre_of(atlas) + step)[panel]
        assert 5 * mismatch(movie, moved, images[3], panel) < mismatch(movie, planes[panel], images[3], panel)

    speakers = viewer(page, "Speakers")
    finding = speakers.locator(".finding").inner_text()
    assert "left out of the atlas, as it is <b>blank." in finding and "up to 3.2 mm" in finding
    control(speakers, "Outlines").uncheck()
    control(speakers, "Frame").fill("2")
    own = ta.atlas.aligned(atlas, result("cine"))[2, 2].values
    assert 2 * mismatch(speakers, planes[0], own) < mismatch(speakers, planes[0], images[2])

    modes = viewer(page, "Modes")
    assert ["noise" in text for text in modes.locator("small").all_inner_texts()] == [False, True, False]
    frame = int(re.search(r"frame (\d+)", state(modes))[1])
    for number, score in enumerate(["3", "-2", "1"], 1):
        control(modes, f"PC{number}").fill(score)
    assert count(modes, "#5EEAD4") and "the mean" in modes.locator(".key").inner_text()
    control(modes, "Outlines").uncheck()
    choose(modes, "Arrows", label="none")
    right, wrong = (
        ta.atlas.synthesise(atlas, frame, scores)["image"].values for scores in ([3, -2, 1], [-3])
    )
    assert 2 * mismatch(modes, planes[0], right) < mismatch(modes, planes[0], wrong)

    timing = page.locator("section", has=page.get_by_role("heading", name="Timing"))
    control(timing, "Highlight").select_option(label=NAMES[3])
    assert timing.locator(".dimmed").count() == 3 * timing.locator(".picked").count() > 0

    for suffix in ("SVG", "PDF"):
        with page.expect_download() as download:
            timing.get_by_text(f"Save as {suffix}").click()
        saved = download.value.path().read_bytes()
        assert b" 0.150000" in saved and set(re.findall(rb"(?:opacity:|/CA) (0\.99\d+)", saved)) == {
            b"0.990031"
        }

    page.emulate_media(media="print")
    assert not control(modes, "PC2").is_visible() and "PC2 −2.0 SD" in state(modes)


def test_a_phone_in_dark_mode_shows_pictures_with_their_controls(opened, result, atlas_page):
    page = opened(
        atlas_page(result("atlas"), result("cine")),
        viewport={"width": 400, "height": 700},
        color_scheme="dark",
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert max(part.bounding_box()["height"] for part in page.locator(".viewer .main").all()) <= 700
    paper, ink = page.evaluate(
        "[getComputedStyle(document.documentElement).backgroundColor,"
        " getComputedStyle([...document.querySelectorAll('.figure text')].at(-1)).fill]"
    )
    assert int(re.findall(r"\d+", paper)[0]) < 50 and int(re.findall(r"\d+", ink)[0]) > 200
    controls = re.findall(r"- (?:button|slider|combobox|checkbox)(.*)", page.locator("main").aria_snapshot())
    assert len(controls) > 30 and all(re.match(r' "\w', name) for name in controls)


def test_every_frame_is_reached_by_keyboard_and_stays_for_another_speaker(opened, spoken):
    movie = viewer(page := opened(spoken), "Movies")
    assert "frame 5, 0.060 s, traced · <hr>: <b>a" in state(movie) and count(movie, "#FFD21F")
    control(movie, "Next frame").press("Enter")
    assert "frame 6," in state(movie) and not count(movie, "#FFD21F")
    movie.get_by_role("button", name="Next traced frame").press("Space")
    assert "frame 900, 10.843 s, traced · <hr>: ʃ" in state(movie)
    control(movie, "Frame").press("End")
    page.keyboard.press("ArrowLeft")
    choose(movie, "Speaker", index=1)
    assert state(movie).startswith("S01 · frame 1598,")
    assert pixels(movie, (3, 3))[1, 1, 0] == pytest.approx(198 * 255 / 250, abs=3)
    control(movie, "Brightness").fill("1")
    assert pixels(movie, (3, 3))[1, 1, 0] == pytest.approx(255 * (198 / 250) ** 0.5, abs=3)

    choose(movie, "Zoom", label="× 3")
    (canvas := movie.locator(".stage canvas")).hover()
    before, box = pixels(movie, (11, 3))[-1, -1, 0], canvas.bounding_box()
    page.mouse.down()
    for _ in range(3):
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 2)
        page.mouse.up()
        canvas.hover()
        page.mouse.down()
    assert pixels(movie, (11, 3))[-1, -1, 0] < 100 < before  # the black row at the very bottom is reached


def check_sound(page):
    """The page's sound decodes to the tone that was recorded, starts when that did, and leads the frames."""
    rate, samples = page.evaluate(DECODED_SOUND)
    samples = np.array(samples)
    assert len(samples) / rate == pytest.approx(1600 / 83, abs=0.01)
    assert np.flatnonzero(abs(samples) > 0.1)[0] / rate == pytest.approx(2, abs=0.002)
    tone = np.sin(2 * np.pi * 440 * np.arange(len(samples)) / rate)
    assert np.corrcoef(samples[3 * rate :], tone[3 * rate :])[0, 1] > 0.99
    page.evaluate(TYPE_TIME)
    assert "frame 830, 10.000 s" in page.evaluate("() => document.querySelector('.state').textContent")
    assert page.evaluate(SOUND_STARTS_AT) == pytest.approx(10, abs=0.01)
    page.evaluate(TYPE_TIME.replace("10", "0.1"))


def check_playing_and_saving(page, saved):
    """Play at two speeds, and read back the view and a figure as they are saved."""
    check_sound(page)
    page.click("//input[@aria-label='Sound']")
    page.click("//button[.='Play']")
    for speed in (1, 0.25):
        first, start, _ = page.evaluate(NEXT_FRAME)
        time.sleep(0.6)
        last, end, _ = page.evaluate(NEXT_FRAME)
        frames = int(re.search(r"frame (\d+)", last)[1]) - int(re.search(r"frame (\d+)", first)[1])
        assert frames / (end - start) == pytest.approx(83 * speed, rel=0.25)
        page.evaluate(QUARTER_SPEED)
    page.click("//button[.='Next traced frame']")
    with Image.open(saved("//button[.='Save view as PNG']", "png")) as view:  # of frame 900
        assert view.convert("L").getpixel((view.width // 2, view.height // 3)) == pytest.approx(102, abs=4)
    assert "S01" in "".join(ElementTree.parse(saved("//button[.='Save as SVG']", "svg")).getroot().itertext())
    pdf = saved("//button[.='Save as PDF']", "pdf")
    if not shutil.which("pdftotext"):
        pytest.skip("Poppler, which reads the PDF back, is not on the PATH")
    read = subprocess.run(["pdftotext", pdf, "-"], capture_output=True, text=True, check=True)
    assert {"S00", "S01"} <= set(read.stdout.split()) and not read.stderr


def test_playing_and_saving_in_chromium(opened, spoken):
    def saved(button, suffix):
        with page.expect_download() as download:
            page.click(button)
        assert download.value.suggested_filename.endswith(suffix)
        return download.value.path()

    check_playing_and_saving(page := opened(spoken), saved)


@pytest.mark.skipif(not FIREFOX, reason="Firefox is not on the PATH")
def test_playing_and_saving_in_firefox(spoken, tmp_path):
    with firefox(FIREFOX, tmp_path) as page:
        page.goto(spoken.as_uri())
        page.evaluate(READY)
        check_playing_and_saving(page, page.saved)


def test_the_sound_is_in_step_with_the_frames(opened, spoken):
    movie = viewer(page := opened(spoken), "Movies")
    control(movie, "Frame").fill("830")
    movie.get_by_role("button", name="Play").click()
    page.wait_for_function("() => document.querySelector('audio').currentTime > 10.2")
    said, _, heard = page.evaluate(NEXT_FRAME)
    assert float(re.search(r"([\d.]+) s", said)[1]) == pytest.approx(heard, abs=0.05)
    assert movie.locator("audio").evaluate("audio => audio.duration") == pytest.approx(1600 / 83, abs=0.01)


def test_a_recording_plays_with_its_band_palate_and_labels(opened):
    study = ta.phantom.voicing_study(2, repeats=1).assign_coords(subject=NAMES[:2])
    palate = np.tile([[30.0, 55], [-30, 55]], (2, 1, 1))
    study = study.assign(sd=0 * study["contour"] + 1, palate=(("subject", "palate_point", "space"), palate))
    player = viewer(opened(study), "Recordings")
    choose(player, "Speaker", index=1)
    choose(player, "Recording", index=3)
    control(player, "Frame").fill("7")
    highest = study["contour"].values[1, 3 * 16 + 7, :, 1].max()
    assert f"words: idi · phones: d · highest point (mm): {highest:.3g}" in state(player)
    assert min(count(player, colour) for colour in ("#0072B2", "#1B1F24")) > 500  # the contour and the palate
    assert "± 2 SD" in player.locator(".key").inner_text()


def test_a_comparison_colours_less_motion_blue_and_more_red(opened, result):
    comparison = result("comparison").isel(subject=[0]).drop_vars(["source_frame", "similarity"])
    forward = comparison["overall_deviation"].fillna(0) * 0 + (comparison["y"] < comparison["y"].mean())
    deviation = (0 * comparison["deviation"]).where(comparison["frame"] != 2, 9.0)
    movie = viewer(opened(comparison.assign(motion_range=3 - 2.7 * forward, deviation=deviation)), "Movie")
    control(movie, "Outlines").uncheck()
    red, _, blue = np.moveaxis(pixels(movie, (4, 4)), -1, 0)
    assert (blue[:, 0] > red[:, 0] + 50).all() and (red[:, -1] > blue[:, -1] + 50).all()
    (canvas := movie.locator(".stage canvas").first).hover(position={"x": 10, "y": 10})
    assert canvas.get_attribute("title") == "range of motion: about 0.3"
    canvas.hover(position=movie.page.evaluate(FIRST_RING))
    assert f"least motion: {comparison['least_range'].values[0]:.0%} of normal" in state(movie)
    choose(movie, "Colour", label="deviation in this frame (SD)")
    for frame, coloured in ((1, False), (2, True)):
        control(movie, "Frame").fill(str(frame))
        red, _, blue = np.moveaxis(pixels(movie, (4, 4)), -1, 0)
        assert ((red > blue + 100) == coloured).all()


def test_tokens_their_contrast_and_measures_can_be_played(opened):
    study = ta.phantom.voicing_study(1)
    tokens = ta.annotations.tokens(study, tier="phones", match="[td]", steps=5)
    player = viewer(opened(tokens), "Tokens")
    choose(player, "Token", index=1)
    control(player, "Frame").press("End")
    moment = f"1: d in {tokens['recording'].values[0, 1]} · step 5, {tokens['end'].values[0, 1]:.3f} s"
    assert moment in state(player) and "voicing: voiced" in state(player)
    player.page.reload()
    player.page.wait_for_selector(".viewer.ready")
    assert moment in state(player)
    control(player, "Find").fill("VOICELESS idi")
    assert "None has these words" in player.inner_text()
    control(player, "Find").fill("VOICELESS iti")
    assert "voicing: voiceless" in state(player) and "vowel: i" in state(player)

    rows = player.page.locator("section", has=player.page.get_by_role("heading", name="List"))
    control(rows, "Filter").fill("voiceless")
    for _ in range(2):
        rows.get_by_role("button", name="token", exact=True).click()
    voiceless = tokens["token"].values[tokens["voicing"].values[0] == "voiceless"]
    assert rows.locator("td:nth-child(2)").all_inner_texts() == [*map(str, voiceless[::-1])]

    contrast = ta.stats.contrast(tokens, by="voicing")
    contrast["p_value"] = 0 * contrast["p_value"]
    player = viewer(page := opened(contrast, color_scheme="dark"), "Over time")
    assert page.locator(".finding").first.inner_text() == contrast.attrs["summary"]
    assert f"step {contrast.attrs['peak']['step'] + 1}, peak" in state(player)
    assert (
        count(player, "#0072B2") and count(player, "#D55E00") and count(player, "#E8EBEE") > 100
    )  # the dots
    dot = page.locator('.figure use[style="stroke: #000000"]').first  # and those of the figure
    assert np.mean(Image.open(io.BytesIO(dot.screenshot())).convert("L")) > 90

    measures = ta.measures.measure(study.isel(frame=slice(16)))
    player = viewer(opened(measures), "Recordings")
    choose(player, "Curve", label="mci (rad)")
    assert f"mci (rad): {measures['mci'].values[0, 0]:.3g}" in state(player)


def test_the_tracked_grid_moves_as_the_library_says(opened, tmp_path):
    speaker = ta.phantom.TaggedSpeaker(1, frames=2, shape=(72, 72, 1))
    result = ta.tagged.track(ta.phantom.tagged_stacks([speaker], grid=True), tmp_path / "tracked.zarr")
    upwards = result["frame"] * xr.DataArray([0, 0, 4.0], dims="component")
    tags = viewer(opened(result.assign(displacement=0 * result["displacement"] + upwards)), "Tags")
    rows = []
    for frame in "01":
        control(tags, "Frame").fill(frame)
        red, _, blue = np.moveaxis(pixels(tags, (360, 12)), -1, 0)
        rows.append((red > blue + 60).mean(axis=1))
    shift = max(range(-12, 13), key=lambda shift: np.roll(rows[0], shift) @ rows[1])
    assert shift * speaker.grid.spacing[2] * 72 / 360 == pytest.approx(-4, abs=0.6)
