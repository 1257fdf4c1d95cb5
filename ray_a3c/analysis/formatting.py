"""A run's numbers, as people read them."""


def format_return(value: float | None) -> str:
    """Two decimals, unless they would hide a small return or spell out a huge one."""
    if value is None:
        return "-"
    return f"{value:,.2f}" if value == 0 or 0.1 <= abs(value) < 1e12 else f"{value:.3g}"
