"""The signals that ask a long command to end."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

ENDINGS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


@contextmanager
def on_endings(handler: Any = signal.default_int_handler) -> Iterator[None]:
    """By default each acts as Ctrl-C does, so that work is saved and cleaned up.

    That includes a SIGINT which a shell made a background job ignore. An ignored hang-up (nohup) stays so.
    """
    heeded = [one for one in ENDINGS if one != signal.SIGHUP or signal.getsignal(one) != signal.SIG_IGN]
    before = {one: signal.signal(one, handler) for one in heeded}
    try:
        yield
    finally:
        for one, usual in before.items():
            signal.signal(one, usual)
