"""The lines of a Markdown table."""


def row(*cells: object) -> str:
    return "| " + " | ".join(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |"


def header(titles: str) -> str:
    """`titles` are separated by ` | `."""
    return f"| {titles} |\n" + row(*["---"] * len(titles.split(" | ")))
