"""Commands for any kind of store: info, verify, copy and merge."""

from typing import Annotated

import tonguearray as ta
from tonguearray.cli.app import Cluster, Output, Overwrite, app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.selection import Subjects, chosen
from tonguearray.cli.session import session

Store = Annotated[str, Argument(help="A folder, a .zip file, or an s3:// or http(s):// address.")]


@app.add()
def info(store: Store) -> None:
    """Show what a store holds."""
    print(ta.store.summary(store))


@app.add()
def verify(store: Store, cluster: Cluster = None) -> None:
    """Check every file of a store, and name each one that is missing or damaged."""
    with session(cluster):
        faults = ta.store.verify(store)
    for name, fault in faults.items():
        print(f"{name}: {fault}")
    if faults:
        raise ta.StoreError(f"{store} is damaged in {len(faults)} of its files. Restore those from a copy.")
    print(f"{store} is intact: every file matches its checksum.")


@app.add()
def copy(
    store: Store,
    destination: Annotated[str | None, Argument(help="The same as --output.")] = None,
    output: Annotated[
        str | None, Option("--output", "-o", help="A folder, .zip file or s3:// address.")
    ] = None,
    subjects: Subjects = None,
    variables: Annotated[
        list[str] | None,
        Option(help="Of the optional variables and covariates, only these. Sound is audio.", commas=True),
    ] = None,
    overwrite: Overwrite = False,
    cluster: Cluster = None,
) -> None:
    """Copy a store or a part of it, checking every file. Run it again to finish an interrupted copy."""
    target = output or destination
    if not target or (output and destination):
        raise ta.InputError("Give one destination: tonguearray copy STORE -o COPY.")
    if subjects and "subject" in (dataset := ta.open_store(store)).coords:
        subjects = chosen(dataset["subject"], subjects, store)
    with session(cluster):
        result = ta.store.copy(store, target, subjects=subjects, variables=variables, overwrite=overwrite)
    print(f"Copied to {target}: {result.attrs['kind']}, with {', '.join(map(str, result.data_vars))}.")


@app.add()
def merge(
    stores: Annotated[
        list[str], Argument(help="Stores of one kind, other than atlases, models and contrasts.")
    ],
    output: Output,
    overwrite: Overwrite = False,
    cluster: Cluster = None,
) -> None:
    """Join the subjects of several stores."""
    with session(cluster):
        result = ta.store.merge(stores, output, overwrite=overwrite)
    print(f"Wrote {output}: {result.sizes['subject']} subjects from {len(stores)} stores.")
    if left_out := result.attrs.get("not_merged"):
        print(f"Left out {left_out}. To get them, merge the contours and measure those.")
