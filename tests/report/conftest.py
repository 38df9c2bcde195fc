"""One Chromium for all the tests, as starting a browser is costly."""

import shutil

import numpy as np
import pytest
import xarray as xr

import tonguearray as ta
from tests.results import result  # noqa: F401

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
CHROMIUM_FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    *("--no-first-run", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"),
]
TITLE = "<u>&amp;"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield (started := driver.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS))
        started.close()


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page, or a dataset's report, which must raise no error and ask for no other file."""
    pages, faults = [], []

    def requested(request):
        if not (request.url.startswith(("data:", "blob:")) or request.is_navigation_request()):
            faults.append(request.url)

    def show(source, **options):
        if isinstance(source, xr.Dataset):
            source = ta.report.write_page(source, tmp_path / f"{len(pages)}.html", title=TITLE)
        pages.append(page := browser.new_page(offline=True, **options))
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", requested)
        page.goto(source.as_uri())
        page.wait_for_selector(".viewer:not(.ready)", state="detached", timeout=120_000)
        assert page.inner_text("h1") == TITLE
        assert page.locator("b, hr, u").count() == 0  # as users' text stayed text
        return page

    yield show
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture(scope="session")
def spoken(tmp_path_factory):
    """The page of 1,600 frames at 83 a second, whose brightness counts them, with tiers and a tone."""
    frames, rate = 1600, 83.0
    images = np.zeros((2, frames, 1, 16, 16), np.float32)
    images[..., :3, :], images[..., 3:, :] = 250, (np.arange(frames) % 200)[:, None, None, None]
    images[..., 0, :] = 0
    cine = ta.phantom.cohort(2, frames=1, shape=(16, 16, 1)).drop_dims(["frame", "event"], errors="ignore")
    dims, traced = ("subject", "frame", "z", "y", "x"), np.tile(np.isin(np.arange(frames), [5, 900]), (2, 1))
    images = images.reshape(2, frames, *(cine.sizes[axis] for axis in "zyx"))
    mask = np.zeros(images.shape, np.uint8)
    mask.reshape(2, frames, 16, 16)[traced, 2:6, 2:6] = 1
    tone = (8000 * np.sin(np.arange(20 * 8000) * 2 * np.pi * 440 / 8000)).astype(np.int16)
    tone[: 2 * 8000] = 0
    speech = {
        "interval": {
            "recording": "",
            "tier": "<hr>",
            "label": ["<b>a", "ʃ"],
            "start": [0, 10.0],
            "end": [10, 19.0],
        },
        "audio": {"recording": "", "count": [len(tone)], "rate": 8000.0, "start": 0.0},
    }
    for (start, columns), dim, size in zip(speech.items(), ("interval", "take"), (2, 1), strict=True):
        for name, values in columns.items():
            cine[f"{start}_{name}"] = ("subject", dim), np.broadcast_to(values, (2, size))
    cine = cine.assign(
        image=(dims, images),
        mask=(dims, mask),
        has_mask=(dims[:2], traced),
        length=("subject", [frames] * 2),
        audio=(("subject", "audio_sample"), [tone, tone]),
    ).assign_coords(frame=np.arange(frames), time=(dims[:2], [np.arange(frames) / rate] * 2))
    return ta.report.write_page(cine, tmp_path_factory.mktemp("spoken") / "page.html", title=TITLE)
