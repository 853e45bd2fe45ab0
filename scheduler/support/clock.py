import time
from datetime import UTC, datetime


class Clock:
    """The policy's time: seconds since we started, running `scale` times as fast in a compressed replay."""

    def __init__(self, scale: float = 1.0) -> None:
        self.scale = scale
        self._start = time.monotonic()

    def now(self) -> float:
        return (time.monotonic() - self._start) * self.scale

    def creation(self, stamp: datetime | None) -> float:
        """Timestamps are in whole seconds, so what has only just appeared is dated by our own clock."""
        age = (datetime.now(UTC) - stamp).total_seconds() if stamp else 0.0
        return self.now() - (age * self.scale if age > 1.5 else 0.0)
