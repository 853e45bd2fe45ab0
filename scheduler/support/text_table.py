from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """Rows in columns, as kubectl prints them."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
