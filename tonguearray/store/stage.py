"""Make a store. One writer works in ``NAME.partial``, which a rerun picks up, and renames it at the end."""

import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import locket
import numpy as np
import xarray as xr

import tonguearray
from tonguearray.errors import InputError, StoreError
from tonguearray.schema import validate
from tonguearray.store import targets
from tonguearray.store.identity import digest
from tonguearray.store.inputs import is_input, note_opened, one_command
from tonguearray.store.losses import first_loss
from tonguearray.store.parts import Parts
from tonguearray.store.reading import open_store
from tonguearray.store.sources import Url, locate
from tonguearray.store.writing import STORE, write_files
from tonguearray.tasks import Task, compute, inside, task

_LOCK = "tonguearray.lock"
_REPLACED = "replaced"
_NO_RECIPE = "run"


def write_store(dataset: xr.Dataset, url: Url, *, overwrite: bool = False) -> xr.Dataset:
    """Save a dataset as a sealed store, which appears whole or not at all.

    Parameters
    ----------
    dataset
        Of any kind, or any selection of one. Lazy variables are computed by Dask, a shard a task.
    url
        A folder, a ``.zip`` file or an ``s3://`` address. After an interruption, the same call keeps the
        files that already hold the right bytes.
    overwrite
        Replace an earlier store of the same kind, once the new one is whole. It may be the one that
        ``dataset`` reads from: this is the way to edit a store.

    Returns
    -------
    xarray.Dataset
        The store, opened.

    Examples
    --------
    >>> cine = ta.phantom.cohort(2, frames=2, shape=(16, 16, 12))
    >>> ta.write_store(cine.assign_coords(age=("subject", [31, 45])), "cine.zarr").age.values.tolist()
    [31, 45]
    """
    dataset = validate(dataset, any_axes=True)
    with staging(url, overwrite=overwrite, kind=dataset.attrs["kind"]) as stage:
        return stage.seal(dataset)


@contextmanager
def staging(
    url: Url, *, overwrite: bool = False, kind: str | None = None, inputs: Iterable[xr.Dataset] = ()
) -> Iterator["Stage"]:
    """Reserve ``url`` for a long job. An existing output, or a second live writer, is refused at once.

    A store of another kind is never replaced; give the result's ``kind`` to learn that before the work. One
    of the ``inputs``, a store that the command has opened, or one whose dataset gets a `fingerprint` in this
    block, is replaced only by a store that keeps all of it.
    """
    place = locate(url)
    folder = targets.partial_folder(place)
    stage = Stage(place, folder, overwrite)
    with one_command():
        for dataset in inputs:
            note_opened(dataset.encoding.get("source"))
        stage.check_place(kind)
        with _locked(folder, place):
            targets.recover(place, folder / _REPLACED)
            stage.check_place(kind)  # another writer may have finished meanwhile
            try:
                yield stage
            except InputError:
                stage.clear()  # the same input would only fail again, and other input has another recipe
                raise
            finally:
                targets.recover(place, folder / _REPLACED)


class Stage:
    """The work towards one store. Made by `staging`."""

    def __init__(self, url: str, folder: Path, overwrite: bool) -> None:
        self.url = url
        self._folder = folder
        self._overwrite = overwrite
        self._run: Path | None = None

    @property
    def parts(self) -> Parts:
        """The finished parts. Tasks may carry this and load from it."""
        return Parts(self._run or self._start(_NO_RECIPE))

    def check_place(self, kind: str | None) -> None:
        """Refuse if a result of this kind may not go to its place."""
        if not self._overwrite and is_input(self.url):
            raise StoreError(
                f"{self.url} already exists, and is an input. Choose another name for the result."
            )
        targets.check_free(self.url, overwrite=self._overwrite, kind=kind)

    def resume(self, recipe: Mapping[str, Any]) -> None:
        """Keep an interrupted run's work if it had the same ``recipe``: settings and input fingerprints."""
        self._start(digest([tonguearray.__version__, recipe])[:24])

    def run(self, label: str, tasks: Mapping[str, Task], *, keep: Sequence[str] = ()) -> list[dict[str, Any]]:
        """Run the tasks whose part is not finished. Each gives a dict of arrays, saved under its name.

        Returns each part's small arrays that are named in ``keep``, in order.
        """
        parts = self.parts
        todo = {name: each for name, each in tasks.items() if not parts.has(name)}
        made = compute(
            [task(_save, parts, name, inside(each), keep) for name, each in todo.items()], label=label
        )
        kept = dict(zip(todo, made, strict=True))
        kept |= {name: parts.load(name, *keep) if keep else {} for name in tasks if name not in todo}
        return [kept[name] for name in tasks]

    def discard(self, prefix: str) -> None:
        """Free the disk of the parts named ``prefix`` or ``prefix/...``. `run` would make them again."""
        for path in self.parts.under(prefix):
            path.unlink(missing_ok=True)

    def seal(self, dataset: xr.Dataset) -> xr.Dataset:
        """Write the store, put it in place and remove the parts. Lazy variables may read parts."""
        dataset, run = validate(dataset, any_axes=True), self.parts.folder
        self.check_place(dataset.attrs["kind"])
        write_files(dataset, run, trusted=run.name != _NO_RECIPE)
        self.install(dataset.attrs["kind"])
        return open_store(self.url)

    def install(self, kind: str) -> None:
        """Put this run's finished store in place."""
        store = self.parts.folder / STORE
        self.check_place(kind)
        if is_input(self.url) and (loss := first_loss(self.url, str(store))):
            self.clear()
            raise StoreError(
                f"{self.url} is an input, and replacing it would lose {loss}. Choose another name."
            )
        try:
            targets.install(store, self.url, self._folder / _REPLACED)
        except OSError as error:
            raise StoreError(
                f"Cannot write {self.url}: {error}. Finished work is kept for when you run the same "
                "command again."
            ) from error
        self.clear()

    def clear(self) -> None:
        """Remove this run's files."""
        if self._run:
            shutil.rmtree(self._run, ignore_errors=True)

    def _start(self, name: str) -> Path:
        """Open the folder of this recipe. Each has its own, so no worker of another run can add to it."""
        self._run = run = self._folder / name
        for other in self._folder.iterdir():
            if other.is_dir() and other != run:
                shutil.rmtree(other, ignore_errors=True)
        run.mkdir(exist_ok=True)
        for scratch in run.glob("*.tmp"):
            scratch.unlink(missing_ok=True)
        if name == _NO_RECIPE:
            self.discard("")
        self.parts.drop_damaged()
        return run


def _save(parts: Parts, name: str, arrays: Mapping[str, Any], keep: Sequence[str]) -> dict[str, Any]:
    parts.save(name, arrays)
    return {key: np.array(arrays[key], order="C") for key in keep}


@contextmanager
def _locked(folder: Path, url: str) -> Iterator[None]:
    """Hold the operating system's lock on the folder, which ends with the process however that ends."""
    path = folder / _LOCK
    if folder.is_symlink() or (
        folder.exists() and not path.exists() and (folder.is_file() or any(folder.iterdir()))
    ):
        raise StoreError(f"{folder} is in the way, and is not unfinished work of tonguearray. Move it.")
    busy = StoreError(f"Another process is writing {url}. Wait for it to end, or choose another name.")
    lock = locket.lock_file(str(path), timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except locket.LockError:
        raise busy from None
    except OSError as error:
        raise StoreError(f"Cannot write in {folder}: {error.strerror}. Choose another place.") from error
    try:
        if not path.exists():  # its last holder was just removing it
            raise busy
        yield
    finally:
        empty = not any(file.is_file() and file != path for file in folder.rglob("*"))
        if empty:
            shutil.rmtree(folder, ignore_errors=True)
        lock.release()
        if empty and sys.platform == "win32":  # where an open file cannot be removed
            shutil.rmtree(folder, ignore_errors=True)
