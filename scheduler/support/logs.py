"""Structured logs: a message that never varies, and the particulars as fields (`extra=`)."""

import json
import logging
from datetime import UTC, datetime

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "taskName"}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
        level, message = record.levelname.lower(), record.getMessage()
        fields = {key: value for key, value in vars(record).items() if key not in _STANDARD}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            head = {"time": time, "level": level, "logger": record.name, "message": message}
            line = head | fields | ({"traceback": trace} if trace else {})
            return json.dumps(line, separators=(",", ":"), default=str)
        pairs = (f"{key}={json.dumps(value, default=str)}" for key, value in fields.items())
        return "\n".join(filter(None, [" ".join([time, level, message, *pairs]), trace]))


def configure(level: str, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    # Libraries stay at warnings: their debug output can hold credentials.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("scheduler", "allocator"):
        logging.getLogger(package).setLevel(level.upper())
