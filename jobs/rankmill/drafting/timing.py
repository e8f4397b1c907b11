"""Windows that fit a log's span."""

from dataclasses import dataclass

from rankmill.times import DAY, HOUR, MINUTE, SECOND, format_duration

_ENOUGH_ROWS = 5_000_000  # a busy log trains on 30 days; a thin one reaches back for this many rows


@dataclass(frozen=True)
class Timing:
    train: str
    valid: str
    long: str  # windows of features
    short: str | None
    live: bool  # hourly snapshots would see too little of the log


def fit_timing(span: int, rows: int) -> Timing:
    """`rows` is the whole log's number of exposures."""
    days = -(-span // DAY)
    used = min(days, int(days * _ENOUGH_ROWS / max(rows, 1)))
    train, valid = (30, 7) if used <= 37 else (used - used // 5 + 1, used // 5)
    windows = format_duration(train * DAY), format_duration(valid * DAY)
    if span < 12 * HOUR:
        return Timing(*windows, "7d", None, live=True)
    if days <= 21:
        return Timing(*windows, "14d", "6h", live=False)
    return Timing(*windows, *(("30d", "1d") if used <= 120 else ("365d", "30d")), live=False)


def fit_window(longest_delay: int) -> int:
    """Twice the longest delay seen, rounded up."""
    unit = MINUTE if longest_delay > 30 * SECOND else 10 * SECOND
    return max(-(-2 * longest_delay // unit), 1) * unit
