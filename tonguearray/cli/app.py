"""The command tree, and the options that many commands share."""

from typing import Annotated

from tonguearray.cli.parsing import Argument, Commands, Option

app = Commands("tonguearray", "Measure and compare speaking tongues in ultrasound, EMA and cine MRI.")
import_app = Commands("import", "Read files into a store.")
contours_app = Commands("contours", "Learn whole contours from a few landmarks.")
atlas_app = Commands("atlas", "Build a 4D atlas, and use it.")
for _group in (import_app, contours_app, atlas_app):
    app.add_command(_group)

Atlas = Annotated[str, Argument(help="An atlas store.")]
Output = Annotated[str, Option("--output", "-o", help="Where to write the result.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an earlier result, once the new one is whole.")
]
Cluster = Annotated[
    str | None,
    Option(
        help="A number of local processes, a scheduler's address or file, or a dask-jobqueue profile. "
        "Default: threads on this machine."
    ),
]
Match = Annotated[
    str | None, Option(help="The labels to take: a label, several with commas, or a regular expression.")
]
Previous = Annotated[str | None, Option(help="The labels that must come just before.")]
Following = Annotated[str | None, Option(help="The labels that must come just after.")]
