"""A process's peak memory."""

import re
from pathlib import Path


def peak_bytes(pid: int) -> int:
    """From /proc, since getrusage gives a child its parent's peak."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024
