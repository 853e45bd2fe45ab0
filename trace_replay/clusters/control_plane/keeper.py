"""Run as a script that leads a process group: when standard input closes, end the group and remove a folder.

The kernel closes the pipe however the parent ends, so this also holds after `kill -9`.
"""

import os
import shutil
import signal
import sys
import time

if __name__ == "__main__":
    for ending in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.SIG_IGN)
    sys.stdin.buffer.read()
    group = os.getpid()
    if os.fork():
        os.wait()  # until the child ends the group
    else:
        os.setpgid(0, 0)
        os.killpg(group, signal.SIGKILL)
        for _ in range(100):  # a dying process may yet write a file
            shutil.rmtree(sys.argv[1], ignore_errors=True)
            if not os.access(sys.argv[1], os.F_OK):
                break
            time.sleep(0.02)
