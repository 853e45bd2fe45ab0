"""Writing a command's output, which may replace its own earlier output and no other file."""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from allocator.errors import UserError

HEAD_BYTES = 1 << 16


class OwnFile(NamedTuple):
    path: Path
    mark: bytes  # a pattern that the start of such a file has

    def check(self) -> None:
        """Call it before the work too, so that none is done in vain."""
        if self.path.exists() and not self._replaceable():
            raise UserError(
                f"{self.path} was not written by this command, and would be lost: "
                "move it away, or name another place"
            )
        nearest = next(folder for folder in self.path.absolute().parents if folder.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise UserError(
                f"--out {self.path.parent}: cannot write in {nearest}: {error.strerror}"
            ) from None

    def write(self, content: str | bytes) -> None:
        """A reader sees the old file or the new one, never half of either."""
        self.check()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=self.path.parent) as scratch:
            draft = Path(scratch, self.path.name)
            draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
            draft.replace(self.path)

    def _replaceable(self) -> bool:
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        return not head or bool(re.search(self.mark, head, re.DOTALL))
