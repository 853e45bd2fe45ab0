"""Docker or Podman, and cpushare's image in it."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Self

from allocator.errors import UserError
from trace_replay.clusters.replay.steps import Step

SHIPPED = Path(__file__).with_name("shipped")  # links in a checkout, and copies in a wheel
PROVIDER = "KIND_EXPERIMENTAL_PROVIDER"
ANSWER_SECONDS = 20
# Each is a field that only that engine has, so a `docker` that is really Podman does not pass for Docker.
_VERSIONS = {"docker": "{{.ServerVersion}}", "podman": "{{.Version.Version}}"}
_PACKAGES = ("allocator", "cpushare", "scheduler", "trace_replay")


@dataclass(frozen=True)
class Engine:
    name: str

    @classmethod
    def that_answers(cls) -> Self:
        """Either, unless kind's own variable names one."""
        wanted = os.environ.get(PROVIDER)
        reasons = []
        for name in [wanted] if wanted in _VERSIONS else _VERSIONS:
            if not (reason := _why_silent(name)):
                return cls(name)
            reasons.append(f"\n  {name}: {reason}")
        raise UserError(
            "--cluster kind needs docker or podman, and no engine answers; --cluster local needs neither."
            + "".join(reasons)
        )

    def has(self, image: str) -> bool:
        return subprocess.run([self.name, "image", "inspect", image], capture_output=True).returncode == 0

    def fetch(self, image: str) -> None:
        if not self.has(image):
            Step(f"Pulling {image}").run(self.name, "pull", image)

    @contextmanager
    def tagged(self, tag: str, image: str | None) -> Iterator[None]:
        """Meanwhile `tag` names `image`, or else one built from the code that is running."""
        try:
            if image:
                self.fetch(image)
                Step(f"Taking {image}").run(self.name, "tag", image, tag)
            else:
                with _build_context() as context:
                    step = Step("Building cpushare's image, which takes minutes the first time")
                    step.run(self.name, "build", "--force-rm", f"--tag={tag}", context)
            yield
        finally:  # its layers stay, for the next build
            subprocess.run([self.name, "rmi", "--no-prune", tag], capture_output=True)


def _why_silent(name: str) -> str:
    ask = [name, "info", f"--format={_VERSIONS[name]}"]
    try:
        done = subprocess.run(ask, capture_output=True, text=True, timeout=ANSWER_SECONDS)
    except OSError as error:
        return "not installed" if isinstance(error, FileNotFoundError) else str(error)
    except subprocess.TimeoutExpired:
        return f"no answer in {ANSWER_SECONDS} s"
    if done.returncode == 0 and done.stdout.strip():
        return ""
    return done.stderr.strip().partition("\n")[0] or "no answer"


@contextmanager
def _build_context() -> Iterator[Path]:
    """The checkout, or as much of one as the installed packages make, with any ./wheels."""
    if (SHIPPED / "Dockerfile").is_symlink():
        yield (SHIPPED / "Dockerfile").resolve().parent
        return
    with tempfile.TemporaryDirectory(prefix="cpushare-") as folder:
        context = Path(folder)
        shutil.copytree(SHIPPED, context, dirs_exist_ok=True)
        for package in _PACKAGES:
            shutil.copytree(str(files(package)), context / package)
        if Path("wheels").is_dir():
            shutil.copytree("wheels", context / "wheels")
        yield context
