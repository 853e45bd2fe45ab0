import subprocess

import pytest

from allocator.compiled import processors

pytestmark = [pytest.mark.kind, pytest.mark.timeout(1200)]

COUNT_COMPILING = """
import numba, os
from scheduler import prebuilding
with numba.core.event.install_recorder("numba:compile") as compiled:
    prebuilding.warm_up()
print(os.getuid(), numba.config.CPU_NAME, len(compiled.buffer))
"""


def run(engine, *arguments):
    command = [engine.name, "run", "--rm", "--read-only", "--network=none", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, input="")


def test_the_image_is_under_600_mb(engine, image):
    size = int(subprocess.check_output([engine.name, "image", "inspect", "--format={{.Size}}", image]))
    print(f"The image holds {size / 1e6:.0f} MB.")
    assert size < 600e6


def test_the_image_is_unprivileged_and_compiles_nothing(engine, image):
    done = run(engine, "--entrypoint=python", image, "-c", COUNT_COMPILING)
    assert done.stdout == f"65532 {processors.best_level()} 0\n"


def test_a_command_that_the_image_cannot_run_says_why(engine, image):
    done = run(engine, image, "grpc")
    assert done.returncode and "EXTRA_PACKAGES" in done.stdout and "Traceback" not in done.stdout
