"""Numbers, as a page writes them."""


def abbreviated(count: int) -> str:
    """At most four characters, to fit a cell."""
    if count < 1000:
        return str(count)
    rounded = float(f"{count:.2g}")
    for suffix, size in (("E", 1e18), ("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6)):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded / 1e3:g}k"


def share(part: float, whole: float) -> str:
    """A CSS width."""
    return f"{100 * part / whole if whole else 0:.2f}%"
