"""``tonguearray contrast``."""

from pathlib import Path
from typing import Annotated

import tonguearray as ta
from tonguearray.cli.app import Cluster, Output, Overwrite, app
from tonguearray.cli.parsing import Argument, Option, comma_list
from tonguearray.cli.session import session
from tonguearray.errors import InputError


@app.add()
def contrast(
    store: Annotated[str, Argument(help="A store of tokens, contours, EMA or measures, or an atlas.")],
    by: Annotated[str, Option(help="The column that holds the conditions, or a number such as age.")],
    output: Output,
    levels: Annotated[
        list[str] | None,
        Option(help="The conditions, with commas. The difference is the second minus the first."),
    ] = None,
    within: Annotated[
        list[str] | None, Option(help="Columns to balance, such as the vowel.", commas=True)
    ] = None,
    adjust_for: Annotated[
        list[str] | None, Option(help="Numbers to hold equal, such as speech rate or age.", commas=True)
    ] = None,
    interaction: Annotated[
        str | None, Option(help="Test how the difference depends on this column, such as the language.")
    ] = None,
    items: Annotated[
        str | None, Option(help="The column that names the words. Default: word, the parent word or prompt.")
    ] = None,
    no_items: Annotated[bool, Option("--no-items", help="Ask about these words only, not new ones.")] = False,
    where: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Use only tokens with this value, or several with commas."),
    ] = None,
    variable: Annotated[
        list[str] | None,
        Option(help="What to compare. For an atlas: position (the default), range or timing.", commas=True),
    ] = None,
    table: Annotated[
        Path | None,
        Option(help="A table of stimuli or speakers to join, by subject, recording, prompt or label."),
    ] = None,
    permutations: Annotated[int, Option(help="How many random draws to judge the data against.")] = 5000,
    seed: Annotated[int, Option(help="Fixes which are drawn.")] = 0,
    align: Annotated[
        bool | None,
        Option(help="Lay sessions over each other first. Default: ultrasound where it needs it, EMA never."),
    ] = None,
    blocks: Annotated[
        bool | None,
        Option(help="Compare one speaker's tokens in blocks. Default: if the levels follow each other."),
    ] = None,
    predicted: Annotated[bool, Option("--predicted", help="Use predicted points too.")] = False,
    speaker_images: Annotated[
        bool, Option("--speaker-images", help="Keep each speaker's own mean images, which show their face.")
    ] = False,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Test whether conditions or groups differ, and say where, when and by how much."""
    from tonguearray.store import staging

    with staging(output, overwrite=overwrite, kind="contrast") as stage, session(cluster):
        data = ta.open_store(store)
        result = ta.stats.contrast(
            data if table is None else ta.annotations.join(data, table),
            by=by,
            levels=comma_list(levels) if levels and len(levels) == 1 else levels,  # a level may hold a comma
            within=within,
            adjust_for=adjust_for,
            interaction=interaction,
            items=False if no_items else items,
            where=_where(where or []),
            variable=variable,
            permutations=permutations,
            seed=seed,
            align=align,
            blocks=blocks,
            predicted=predicted,
            speaker_images=speaker_images,
        )
        stage.seal(result)
    print(result.attrs["summary"])
    print(f"Wrote {output}. See its figures with `tonguearray report`.")


def _where(given: list[str]) -> dict[str, list[str]]:
    """Gather each column's values, however often it is given."""
    found: dict[str, list[str]] = {}
    for text in given:
        name, _, values = text.partition("=")
        if not comma_list(values):
            raise InputError(f"Each --where is a column and its values, such as vowel=a,i. Got {text!r}.")
        same = next((each for each in found if each.casefold() == name.strip().casefold()), name.strip())
        found.setdefault(same, []).extend(comma_list(values))
    return found
