"""What the commands that write a ``cine`` store say about it."""

import numpy as np
import xarray as xr


def print_subjects(cine: xr.Dataset, remarks: dict[str, str], url: str) -> None:
    """A line for each subject, which ends with its remark; then the covariates and events."""
    table = cine.drop_vars(["image", "mask"], errors="ignore").compute()
    for name, remark in remarks.items():
        one = table.sel(subject=name)
        length = int(one.length)
        frames = "1 frame"
        if length > 1:
            frames = f"{length} frames at {(length - 1) / np.ptp(one.time.values[:length]):.4g} a second"
        size = " x ".join(map(str, one.extent.values[::-1]))
        spacing = " x ".join(f"{step:.3g}" for step in np.linalg.norm(one.affine.values[:3, :3], axis=0))
        traced = f", {int(one.has_mask.sum())} traced" if "has_mask" in one else ""
        print(f"{name}: {frames}{traced}, {size} voxels of {spacing} mm, {remark}")
    if covariates := [str(n) for n in cine.coords if cine[n].dims == ("subject",) and n != "subject"]:
        print(f"Covariates: {', '.join(covariates)}.")
    if "event_time" in table:
        counts = zip(table.event.values, table.event_time.count("subject").values, strict=True)
        print(f"Events (subjects): {', '.join(f'{event} ({count})' for event, count in counts)}.")
    for note in cine.attrs.get("assumed", ()):
        print(f"Assumed: {note}.")
    print(f"Wrote {url}: {len(remarks)} subject{'s' * (len(remarks) > 1)}.")
