"""Quantities as messages say them."""


def counted(count: float, noun: str) -> str:
    return f"{count:g} {noun}{'' if count == 1 else 's'}"


def left_out(clouds: int, reason: str) -> str:
    return f"{counted(clouds, 'cloud')} {'is' if clouds == 1 else 'are'} left out, since {reason}."


def duration(seconds: float) -> str:
    """An estimate of time."""
    if seconds < 90:
        return f"{max(round(seconds, -1), 10):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
