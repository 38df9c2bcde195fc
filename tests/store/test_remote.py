"""S3 (moto) and plain HTTP, both served on loopback by the tests themselves."""

import pickle
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import fsspec
import pytest
import s3fs
import xarray as xr
from botocore.exceptions import ClientError
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import tonguearray as ta
from tests.store.cohorts import cine, contents
from tonguearray.store import copy, targets, verify

pytestmark = pytest.mark.filterwarnings("ignore:datetime.datetime.utcnow:DeprecationWarning")
SECRET = "dummy-secret-key"


def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


@pytest.fixture(scope="module")
def s3():
    """The server's address, and the method, path and size of each answer that it has given."""
    moto, log = DomainDispatcherApplication(create_backend_app), []

    def application(request, respond):
        body = b"".join(moto(request, respond))
        log.append((request["REQUEST_METHOD"], request["PATH_INFO"], len(body)))
        return [body]

    server = make_server("127.0.0.1", 0, application, threaded=True)
    yield serving(server), log
    server.shutdown()
    server.server_close()


@pytest.fixture
def bucket(s3, monkeypatch, tmp_path):
    settings = {"ENDPOINT_URL": s3[0], "ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": SECRET}
    for name, value in (settings | {"EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "us-east-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    s3fs.S3FileSystem.clear_instance_cache()
    name = f"s3://{uuid4().hex}"
    fsspec.filesystem("s3").mkdir(name)
    return name


@pytest.mark.parametrize(("frames", "shape", "sharing"), [(8, (64, 64, 33), 1), (40, (24, 24, 16), 16)])
def test_one_frame_from_s3_fetches_only_the_frames_that_share_its_chunk(bucket, s3, frames, shape, sharing):
    dataset, log = cine(["ann", "bob"], frames=frames, shape=shape), s3[1]
    ta.write_store(dataset, f"{bucket}/cine.zarr")
    log.clear()
    opened = ta.open_store(f"{bucket}/cine.zarr")
    assert not [path for _, path, _ in log if "/image/" in path or "/mask/" in path]
    log.clear()
    frame = opened.image.sel(subject="bob", frame=7).load()
    xr.testing.assert_identical(frame, dataset.image.sel(subject="bob", frame=7))
    assert 0.5 * frame.nbytes < sum(size for *_, size in log) < 1.05 * sharing * frame.nbytes
    assert SECRET.encode() not in pickle.dumps(opened)


def test_an_interrupted_upload_is_no_store_and_is_finished_by_a_rerun(bucket, s3, stored, tmp_path):
    url, send, log = f"{bucket}/cine.zarr", targets._send, s3[1]

    def dropping(source, url, name, *rest):
        if name == "zarr.json":
            raise ConnectionError("the line dropped")
        send(source, url, name, *rest)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ta.StoreError, match="the line dropped"):
        patch.setattr(targets, "_send", dropping)
        copy(stored, url)
    with pytest.raises(ta.StoreError, match="No store"):
        ta.open_store(url)
    fsspec.filesystem("s3").pipe_file(f"{url}/age/c/0", b"damaged meanwhile")
    log.clear()
    copy(stored, url)
    assert [path.split(".zarr/")[1] for method, path, _ in log if method == "PUT" and "/c/" in path] == [
        "age/c/0"
    ]
    copy(url, tmp_path / "back.zarr")
    assert contents(tmp_path / "back.zarr") == contents(stored)
    with pytest.raises(ta.StoreError, match="already exists"):
        copy(stored, url, overwrite=True)
    fsspec.filesystem("s3").rm_file(f"{url}/image/c/0/0/0/0/0")
    assert verify(url) == {"image/c/0/0/0/0/0": "missing"}


def test_a_zip_in_a_bucket_opens_lazily(bucket, stored):
    xr.testing.assert_identical(copy(stored, f"{bucket}/cine.zip").isel(frame=1), cine().isel(frame=1))


def test_a_plain_web_server_serves_a_store(stored, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    ta.store.copy(stored, stored.with_suffix(".zip"))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=stored.parent)
    ) as server:
        url = f"{serving(server)}/cine.zarr"
        opened = ta.open_store(url)
        xr.testing.assert_identical(opened, cine())
        for address in (url, url.replace(".zarr", ".zip")):
            xr.testing.assert_identical(ta.open_store(address).isel(frame=3), cine().isel(frame=3))
        (stored / "image/c/1/0/0/0/0").unlink()
        with pytest.raises(ta.StoreError, match="image/c/1/0/0/0/0 is missing"):
            opened.image.load()
        with pytest.raises(ta.StoreError, match="read-only"):
            ta.write_store(cine(), f"{url}2")
        server.shutdown()
    with pytest.raises(ta.StoreError, match="Check the address"):
        ta.open_store(url)


@pytest.mark.parametrize(
    ("code", "remedy"),
    [("AccessDenied", "your access"), ("ExpiredToken", "log in again"), ("SlowDown", "busy")],
)
def test_a_refusal_by_s3_is_not_damage(bucket, stored, monkeypatch, code, remedy):
    opened = copy(stored, f"{bucket}/cine.zarr")

    async def refuse(*arguments, **options):
        raise s3fs.errors.translate_boto_error(ClientError({"Error": {"Code": code, "Message": "No"}}, "Get"))

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", refuse)
    for read in (opened.image.load, partial(verify, f"{bucket}/cine.zarr")):
        with pytest.raises(ta.StoreError, match=rf"Cannot reach .*\({code}\)\. .*{remedy}"):
            read()
