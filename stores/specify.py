"""Write stores/kinds.md from the schema: ``python -m stores.specify``."""

from pathlib import Path

from tonguearray.schema import KINDS

PAGE = Path(__file__).with_name("kinds.md")


def page() -> str:
    lines = [
        "# The kinds of store",
        "",
        "Generated from `tonguearray/schema/` by `python -m stores.specify`.",
        "[README.md](README.md) specifies the files. `float` is float32 or float64, as the data came.",
        "A store may hold further variables and coordinates.",
    ]
    for name, kind in sorted(KINDS.items()):
        lines += ["", f"## {name}", "", kind.doc, ""]
        lines += ["| name | dimensions | type | units | role | meaning |", "|---|---|---|---|---|---|"]
        for key, spec in kind.variables.items():
            role = ("" if spec.required else "optional ") + ("coordinate" if spec.coordinate else "variable")
            cells = [
                f"`{key}`",
                ", ".join(spec.dims),
                spec.dtype,
                spec.units,
                role,
                spec.doc.replace("|", r"\|"),
            ]
            lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
