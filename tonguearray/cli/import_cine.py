"""``tonguearray import cine``."""

from pathlib import Path
from typing import Annotated

import tonguearray as ta
from tonguearray.cli.app import Cluster, Output, Overwrite, import_app
from tonguearray.cli.parsing import Argument, Option
from tonguearray.cli.session import session


@import_app.add("cine")
def import_cine(
    paths: Annotated[
        list[Path], Argument(help="Files, folders, or a cohort table: subject,image[,mask,...].")
    ],
    output: Output,
    subject: Annotated[str | None, Option(help="The name, when there is one subject.")] = None,
    series: Annotated[
        str | None,
        Option(help="Which DICOM series: a number, a range, a word of its name, or its plane."),
    ] = None,
    mask_frame: Annotated[
        int | None, Option(help="The frame, from 0, that a mask of one volume shows.")
    ] = None,
    frame_rate: Annotated[float | None, Option(help="Frames a second. Default: the files'.")] = None,
    slice_thickness: Annotated[float | None, Option(help="In mm. Default: the files'.")] = None,
    mm_per_pixel: Annotated[float | None, Option(help="Size of a video's pixels.")] = None,
    facing: Annotated[str | None, Option(help="Where a video's face looks: left or right.")] = None,
    events: Annotated[
        Path | None, Option(help="Event times: a table, a TextGrid, or a folder of TextGrids.")
    ] = None,
    tier: Annotated[str | None, Option(help="The TextGrids' tier of events.")] = None,
    textgrid: Annotated[
        Path | None,
        Option(help="A label file, or a folder of them. Default: those named as the images are."),
    ] = None,
    time_offset: Annotated[
        float | None, Option(help="Seconds to add to the times of labels, events and WAV files.")
    ] = None,
    stimuli: Annotated[
        Path | None, Option(help="A table of further columns, by subject, recording or prompt.")
    ] = None,
    audio: Annotated[bool, Option(help="Keep the sound of a video, or of a WAV beside the image.")] = True,
    overwrite: Overwrite = False,
    cluster: Cluster = None,
) -> None:
    """Read cine MRI from NIfTI, NRRD, MetaImage, DICOM or video, with masks, labels and sound."""
    with session(cluster):
        cine, sources = ta.io.import_cine(
            paths,
            output,
            overwrite=overwrite,
            subject=subject,
            series=series,
            mask_frame=mask_frame,
            frame_rate=frame_rate,
            slice_thickness=slice_thickness,
            mm_per_pixel=mm_per_pixel,
            facing=facing,
            events=events,
            tier=tier,
            textgrid=textgrid,
            time_offset=time_offset,
            stimuli=stimuli,
            audio=audio,
        )
    from tonguearray.cli.cine_summary import print_subjects

    print_subjects(cine, sources, output)
