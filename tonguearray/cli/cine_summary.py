"""What the commands that write a ``cine`` store say about it."""

from collections import Counter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import xarray as xr


def print_subjects(cine: "xr.Dataset", remarks: dict[str, str], url: str) -> None:
    """Print a line for each subject that ends with its remark, and then the covariates, events and tiers."""
    import numpy as np

    table = cine.drop_vars(["image", "mask", "audio"], errors="ignore").compute()
    for name, remark in remarks.items():
        one = table.sel(subject=name)
        length = int(one.length)
        frames = "1 frame"
        if length > 1:
            frames = f"{length} frames at {(length - 1) / np.ptp(one.time.values[:length]):.4g} a second"
        size = " x ".join(map(str, one.extent.values[::-1]))
        spacing = " x ".join(f"{step:.3g}" for step in np.linalg.norm(one.affine.values[:3, :3], axis=0))
        traced = f", {int(one.has_mask.sum())} traced" if "has_mask" in one else ""
        seconds = float((one.audio_count / one.audio_rate).sum()) if "audio_count" in one else 0
        sound = f", {seconds:.1f} s of sound" if seconds else ""
        print(f"{name}: {frames}{traced}, {size} voxels of {spacing} mm{sound}, {remark}")
    if covariates := [str(n) for n in cine.coords if cine[n].dims == ("subject",) and n != "subject"]:
        print(f"Covariates: {', '.join(covariates)}.")
    if "event_time" in table:
        counts = zip(table.event.values, table.event_time.count("subject").values, strict=True)
        print(f"Events (subjects): {', '.join(f'{event} ({count})' for event, count in counts)}.")
    if "interval_tier" in table:
        tiers = Counter(tier for row in table.interval_tier.values for tier in set(row) - {""})
        print(f"Tiers (subjects): {', '.join(f'{tier} ({count})' for tier, count in sorted(tiers.items()))}.")
    for note in cine.attrs.get("assumed", ()):
        print(f"Assumed: {note}.")
    print(f"Wrote {url}: {len(remarks)} subject{'s' * (len(remarks) > 1)}.")
