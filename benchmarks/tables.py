"""Incremental printing of Markdown tables."""


def print_header(*titles: str) -> None:
    """Print a blank line, the header row and the delimiter row."""
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    """Print and flush one row. Floats are formatted to one decimal place."""
    texts = [f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("|", " | ".join(texts), "|", flush=True)
