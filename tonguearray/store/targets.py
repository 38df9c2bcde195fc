"""Put a finished store in its place: a folder, a zip file or a bucket. Nothing else is ever replaced."""

import os
import shutil
import zipfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from tonguearray.errors import StoreError
from tonguearray.store.identity import digest
from tonguearray.store.manifest import MANIFEST, MAX_JSON_BYTES, ROOT, attribute, read_listing
from tonguearray.store.seal import Entry, SealedFile
from tonguearray.store.sources import StoreLocation, is_http, is_remote, is_zip, remote
from tonguearray.suffixes import is_clutter
from tonguearray.tasks import compute

_UPLOADING = "unfinished"


def partial_folder(url: str) -> Path:
    """Return the folder for unfinished work: beside ``url``, or for a bucket in the current folder."""
    if is_remote(url):
        return Path.cwd() / f"upload-{digest(url)[:12]}.partial"
    return Path(f"{url}.partial")


def check_free(url: str, *, overwrite: bool, kind: str | None = None) -> None:
    """Refuse a place that holds anything but a store of this kind which the user asked to replace."""
    if is_remote(url):
        return _check_bucket(url)
    path = Path(url)
    for parent in path.parents:
        if (parent / MANIFEST).is_file() and (parent / ROOT).is_file():
            raise StoreError(f"{url} lies inside the store {parent}. Choose a place outside it.")
    if not path.exists() or (path.is_dir() and not is_zip(url) and all(map(is_clutter, path.iterdir()))):
        if path == Path.cwd():
            raise StoreError(f"{url} is the current folder. Name a store inside it, such as result.zarr.")
        return None
    try:
        root, files, _ = read_listing(StoreLocation(url))
    except StoreError as error:
        raise StoreError(
            f"{url} already exists and is not a whole store, so it is never overwritten. Choose another "
            "name, or remove it yourself."
        ) from error
    if kind and (there := attribute(root, "kind")) not in (kind, None):
        raise StoreError(
            f"{url} is a store of kind {there}, so a result of kind {kind} never replaces it. Choose another "
            "name."
        )
    if not overwrite:
        raise StoreError(
            f"{url} already exists. Choose another name, or replace it with --overwrite (overwrite=True)."
        )
    for other in path.rglob("*"):
        name = other.relative_to(path).as_posix()
        if not (other.is_dir() or is_clutter(other) or name in files or name == MANIFEST):
            raise StoreError(
                f"{other} is not part of the store, and overwriting would delete it. Move it first."
            )
    return None


def install(store: Path, url: str, spare: Path) -> None:
    """Make the finished folder ``store`` appear at ``url``. What it replaces is moved to ``spare``."""
    if is_zip(url):
        packed = _pack(store)
        if is_remote(url):
            with remote(url) as (system, path):
                system.put_file(str(packed), path)
        else:
            _flush([packed])
            packed.replace(url)
    elif is_remote(url):
        upload(StoreLocation(str(store)), url)
    else:
        if Path(url).exists():
            _flush(path for path in store.rglob("*") if path.is_file())
            Path(url).rename(spare)
        store.rename(url)


def recover(url: str, spare: Path) -> None:
    """If a writer died between the two renames of `install`, put the old store back."""
    if spare.exists() and not Path(url).exists():
        spare.rename(url)
    shutil.rmtree(spare, ignore_errors=True)


def upload(source: StoreLocation, url: str) -> None:
    """Copy a store to a bucket, skipping what is there already. It opens only once its last file is there."""
    files = read_listing(source)[1]
    with remote(url) as (system, path):
        system.pipe_file(f"{path}/{_UPLOADING}", b"An upload is going on, or was interrupted.\n")
        there = {name.removeprefix(f"{path}/") for name in system.find(path)}
        send = partial(_send, source, url)
        jobs = [partial(send, name, entry, name in there) for name, entry in files.items() if name != ROOT]
        compute(jobs, label="Uploading")
        for name in there - {*files, _UPLOADING}:
            system.rm_file(f"{path}/{name}")
        send(ROOT, files[ROOT], False)
        system.pipe_file(f"{path}/{MANIFEST}", source.read(MANIFEST, 0, MAX_JSON_BYTES))
        system.rm_file(f"{path}/{_UPLOADING}")


def _send(source: StoreLocation, url: str, name: str, entry: Entry, there: bool) -> None:
    sent = SealedFile(StoreLocation(url), name, entry)
    if not there or sent.fault():
        content = SealedFile(source, name, entry).read()
        with remote(url) as (system, path):
            system.pipe_file(f"{path}/{name}", content)
        sent.read()


def _check_bucket(url: str) -> None:
    if is_http(url):
        raise StoreError(f"Cannot write to {url}: HTTP is read-only. Write to a folder, a zip file or S3.")
    with remote(url) as (system, path):
        system.invalidate_cache()
        interrupted = system.exists(f"{path}/{_UPLOADING}") and not system.exists(f"{path}/{MANIFEST}")
        if not interrupted and system.find(path):
            raise StoreError(
                f"{url} already exists. A bucket cannot swap two stores in one step, so nothing there is "
                "overwritten. Choose another name, or remove it yourself."
            )


def _flush(files: Iterable[Path]) -> None:
    """Wait until files are on the disk, so that a power cut cannot take both them and what they replace."""
    for path in files:
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _pack(store: Path) -> Path:
    """Pack a store into a zip with fixed dates. It is not compressed again, so ranges can be read."""
    packed = store.with_suffix(".zip")
    with zipfile.ZipFile(packed, "w") as archive:
        for name in [*read_listing(StoreLocation(str(store)))[1], MANIFEST]:
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, (store / name).read_bytes())
    return packed
