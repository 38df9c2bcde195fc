"""Contours with known truth, and writers of the files that hold them."""

import numpy as np

ORIGIN = np.array([12.0, -60.0])


def fan(frames=6, lines=42, seed=0, origin=ORIGIN):
    """Arched contours on a fan, tip first: their radii, angles from the vertical, and points."""
    random = np.random.default_rng(seed)
    angle = np.broadcast_to(np.linspace(0.8, -0.8, lines), (frames, lines))
    radius = 60 + random.uniform(-6, 6, (frames, 1)) + random.uniform(1, 6, (frames, 1)) * np.cos(3 * angle)
    return radius, angle, origin + radius[..., None] * np.stack([np.sin(angle), np.cos(angle)], axis=-1)


def numbers(values, missing="*"):
    return [missing if np.isnan(value) else repr(float(value)) for value in np.ravel(values)]


def save(path, rows, separator="\t", encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(separator.join(map(str, row)) + "\n" for row in rows).encode(encoding))
    return path


def aaa_rows(contours, speaker="it01"):
    """Rows of AAA's headerless export, three frames to a recording."""
    return [
        [
            speaker,
            1.5 - i / 10,
            f"29/11/2016 15:10:{i // 3:02}",
            "Dico pata",
            "aʃə"[i % 3],
            -3.5,
            *numbers(frame),
        ]
        for i, frame in enumerate(contours)
    ]


def textgrid(path, tiers, *, short=False, encoding="utf-8"):
    """Write tiers of (start, end, label), or of (time, label), as Praat does."""
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', ""]

    def add(name, value):
        value = '"' + value.replace('"', '""') + '"' if isinstance(value, str) else value
        lines.append(f"{value}" if short else f"    {name} = {value} ")

    add("xmin", -1), add("xmax", 9)
    lines.append("<exists>" if short else "tiers? <exists> ")
    add("size", len(tiers))
    lines += [] if short else ["item []: "]
    for number, (name, entries) in enumerate(tiers.items(), 1):
        points = len(entries[0]) == 2
        kind, fields = ("points", ["number", "mark"]) if points else ("intervals", ["xmin", "xmax", "text"])
        lines += [] if short else [f"    item [{number}]:"]
        (
            add("class", "TextTier" if points else "IntervalTier"),
            add("name", name),
            add("xmin", -1),
            add("xmax", 9),
        )
        add(f"{kind}: size", len(entries))
        for place, entry in enumerate(entries, 1):
            lines += [] if short else [f"        {kind} [{place}]:"]
            for field, value in zip(fields, entry, strict=True):
                add(field, value)
    path.write_bytes("\n".join(lines).encode(encoding))
    return path
