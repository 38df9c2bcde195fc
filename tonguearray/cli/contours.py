"""The ``tonguearray contours`` commands that learn a model, adapt it and use it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tonguearray as ta
from tonguearray.cli.app import Cluster, Output, Overwrite, contours_app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.selection import Subjects, about, chosen
from tonguearray.cli.session import session
from tonguearray.names import listed

if TYPE_CHECKING:
    import xarray as xr

Contours = Annotated[str, Argument(help="A contours store.")]
Traces = Annotated[str, Argument(help="A contours or ema store.")]
Model = Annotated[str, Argument(help="A model store, from fit or adapt.")]
Landmarks = Annotated[
    list[int] | None,
    Option(
        help="Points counted from 0, such as 1,8,18. Default: spread over what is well seen.", commas=True
    ),
]
TipOffset = Annotated[float, Option(help="For EMA: mm from the tongue's tip to the first sensor.")]
UseTime = Annotated[
    bool, Option("--use-time/--no-time", help="Use the frames before and after, where there are times.")
]
Sensors = Annotated[
    list[str] | None,
    Option(help="For EMA: the tongue's sensors front to back. Default: TT,TB,TD or the like.", commas=True),
]
_SIZES = (5, 10, 30, 60, 120)


@contours_app.add()
def fit(
    store: Contours,
    output: Output,
    landmarks: Landmarks = None,
    subject: Subjects = None,
    method: Annotated[Literal["rbf", "linear", "paper"], Option(help="The kind of mapping.")] = "rbf",
    centres: Annotated[int, Option(help="The most basis functions to use.")] = 300,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn a model from one speaker's contours, or a reference from many."""
    data = _open(store, "contours", subject)
    with _job(store, output, overwrite, cluster) as stage:
        model = stage.seal(ta.contours.fit(data, landmarks=landmarks, method=method, centres=centres))
    _describe(model, output)


@contours_app.add()
def adapt(
    model: Annotated[str, Argument(help="A model store, or built-in for the reference model.")],
    store: Traces,
    output: Output,
    subject: Subjects = None,
    method: Annotated[
        Literal["regularised", "paper"], Option(help="How to adapt to contours.")
    ] = "regularised",
    sensors: Sensors = None,
    tip_offset: TipOffset = 10.0,
    overwrite: Overwrite = False,
) -> None:
    """Adapt a model to a new speaker, from a few contours or from EMA alone (under its palate, if any)."""
    reference, data = _model(model), _open(store, ("contours", "ema"), subject)
    with _job(store, output, overwrite) as stage:
        adapted = stage.seal(
            ta.contours.adapt(reference, data, method=method, sensors=sensors, tip_offset=tip_offset)
        )
    _describe(adapted, output)


@contours_app.add()
def predict(
    model: Model,
    store: Traces,
    output: Output,
    subject: Subjects = None,
    sensors: Sensors = None,
    use_time: UseTime = True,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict whole contours, with error bars, from the landmarks or sensors in a store."""
    fitted, data = _model(model), _open(store, ("contours", "ema"), subject)
    with _job(store, output, overwrite, cluster) as stage:
        _save(stage, ta.contours.predict(fitted, data, sensors=sensors, use_time=use_time), data, output)


@contours_app.add()
def fill(
    model: Model,
    store: Contours,
    output: Output,
    subject: Subjects = None,
    repair: Annotated[bool, Option("--repair", help="Replace mistracked points too.")] = False,
    use_time: UseTime = True,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Fill the gaps of traced contours, with error bars, and find their mistracked points."""
    from tonguearray.contours.prediction import count_changes

    fitted, data = _model(model), _open(store, "contours", subject)
    with _job(store, output, overwrite, cluster) as stage:
        result = _save(stage, ta.contours.fill(fitted, data, repair=repair, use_time=use_time), data, output)
    filled, count = count_changes(result)
    print(f"Filled {filled:,} points")
    if count:
        outcome = "which are among those filled" if repair else "which were kept. --repair replaces them"
        print(f"Found {count:,} mistracked points, {outcome}")


@contours_app.add("from-ema")
def from_ema(
    store: Annotated[str, Argument(help="An ema store.")],
    output: Output,
    subject: Subjects = None,
    sensors: Sensors = None,
    tip_offset: TipOffset = 10.0,
    reference: Annotated[str, Option(help="The model to adapt to each speaker.")] = "built-in",
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Make whole contours, with error bars, from EMA alone."""
    model, data = _model(reference), _open(store, "ema", subject)
    with _job(store, output, overwrite, cluster) as stage:
        made = ta.contours.from_ema(data, sensors=sensors, tip_offset=tip_offset, reference=model)
        _save(stage, made, data, output)
    for name, used, error in zip(
        *(made[v].values for v in ("subject", "sensors", "sensor_error")), strict=True
    ):
        check = f"; a hidden sensor is missed by {error:.1f} mm" if error > 0 else ""
        print(f"{name}: sensors {used}{check}")
    _credit(made)


@contours_app.add()
def place(
    store: Contours,
    count: Annotated[int, Option(help="How many sensors.")] = 3,
    among: Annotated[
        list[int] | None, Option(help="The points within reach, such as 1-13.", commas=True)
    ] = None,
    subject: Subjects = None,
) -> None:
    """Find where to glue sensors: the points that best predict the rest."""
    data = _open(store, "contours", subject)
    with about(store):
        points = ta.contours.place_landmarks(data, count=count, among=among)
    print(f"Best landmarks: {_listed(points)}")


@contours_app.add()
def evaluate(
    store: Contours,
    output: Output,
    reference: Annotated[
        str | None,
        Option(help="The subject, or other contours store, to adapt. Default: the first subject."),
    ] = None,
    landmarks: Landmarks = None,
    subject: Subjects = None,
    contours: Annotated[Sequence[int], Option(help="How many contours to learn from.", commas=True)] = _SIZES,
    repeats: Annotated[int, Option(help="Random draws of each condition.")] = 5,
    figures: Annotated[Path | None, Option(help="Folder for figures. Default: beside the output.")] = None,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Run the contour paper's experiments, and draw its Figures 3 to 5."""
    from tonguearray.outputs import check_free
    from tonguearray.report.evaluation_files import error_table, figure_paths, write_figures

    data = _open(store, "contours", subject)
    named = reference is None or reference in data["subject"].values
    source = reference if named else _open(str(reference), "contours", None)
    local = Path(PurePosixPath(output).name if "://" in output else output)
    folder = figures or local.with_name(f"{local.stem}-figures")
    check_free(*figure_paths(folder), overwrite=overwrite)
    with _job(store, output, overwrite, cluster) as stage:
        result = stage.seal(
            ta.contours.evaluate(
                data, reference=source, landmarks=landmarks, contours=contours, repeats=repeats
            )
        ).load()
    write_figures(result, folder, overwrite=overwrite)
    share, table = error_table(result)
    print(f"Mean distance in mm over the predicted points, with {share:.0%} of the other points missing")
    print(table.to_string(float_format="{:.2f}".format, na_rep=""))
    print(f"Wrote {output}, and figures in {folder}")


def _model(url: str) -> "xr.Dataset":
    return ta.contours.reference_model() if url == "built-in" else ta.open_store(url, kind="contour-model")


def _open(url: str, kind: str | tuple[str, ...], subjects: list[str] | None) -> "xr.Dataset":
    data = ta.open_store(url, kind=kind)
    return data.sel(subject=chosen(data["subject"], subjects, url)) if subjects else data


def _listed(values: Any) -> str:
    return ",".join(map(str, values))


@contextmanager
def _job(source: str, output: str, overwrite: bool, cluster: str | None = None) -> Iterator[Any]:
    from tonguearray.store import staging

    with staging(output, overwrite=overwrite) as stage, session(cluster), about(source):
        yield stage


def _save(stage: Any, result: "xr.Dataset", source: "xr.Dataset", output: str) -> "xr.Dataset":
    from tonguearray.store import fingerprint

    result.attrs["inputs"] += f" {fingerprint(source)}"
    stage.resume(result.attrs)
    saved: xr.Dataset = stage.seal(result)
    count = saved.sizes["subject"]
    print(
        f"Wrote {output}: contours, with their error bars (sd), of {count} subject{'s' if count > 1 else ''}"
    )
    if strangers := saved.attrs.get("strangers"):
        print(
            f"The model was not made for {listed(strangers)}, so their error bars are as wide as speakers "
            "differ. Use `tonguearray contours adapt` first. If only the name differs, import them under "
            "the model's, with --subject."
        )
    return saved


def _describe(model: "xr.Dataset", output: str) -> None:
    facts = model.attrs
    print(f"Used {facts['frames_used']:,} of {facts['frames_given']:,} frames")
    if facts.get("outliers"):
        frames = listed([*dict.fromkeys(model["outlier_frame"].values.tolist())])
        print(
            f"Left out {facts['outliers']:,} points that cannot be where they were traced, in frames {frames}"
        )
    if "subjects_left_out" in facts:
        print(f"Left out {_listed(facts['subjects_left_out'])}: too few contours. Is the name mistyped?")
    sensors = f" (sensors {_listed(model['sensor'].values)})" if "sensor" in model else ""
    print(f"Landmarks: {_listed(model['landmarks'].values)}{sensors}")
    if "subject" in model.dims:
        print(f"Pooled {model.sizes['subject']} subjects")
    if "scale" in facts:
        print(f"Size: {facts['scale']:.2f} times the reference's")
    if "palate" in model:
        print("Contours will stay under the palate")
    if "sensor_error" in model:
        each = zip(model["sensor"].values, model["sensor_error"].values, strict=True)
        print(
            f"Held-out error: {facts['held_out_error']:.2f} mm from a hidden sensor to the contour", end=" "
        )
        print(f"({', '.join(f'{name} {error:.1f}' for name, error in each)})")
    elif "held_out_error" in facts:
        print(f"Held-out error: {facts['held_out_error']:.2f} mm, the mean distance over predicted points")
    if len(unseen := model["point"].values[model["variance"].isnull().any("space").values]):
        print(f"Never seen, so not predicted: points {_listed(unseen)}")
    _credit(model)
    print(f"Wrote {output}")


def _credit(result: "xr.Dataset") -> None:
    if "credit" in result.attrs:
        print(f"Reference model: {result.attrs['credit']}")
        print(f"Its limits: {result.attrs.get('limits', 'none are given')}")
