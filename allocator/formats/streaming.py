"""Answer a file of any length in order, holding a few blocks of it in memory."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from allocator.errors import UserError
from allocator.formats.answering import Answerer
from allocator.formats.jsonl import encode_lines
from allocator.problems import Statistics
from allocator.solvers.solver import THREADS

Line = tuple[int, str]  # its number and text
Block = tuple[bytes, list[str], Statistics]  # answers as JSON Lines, and their statuses
# Characters in a block. Compiled code is quickest on what fits the processor's cache, the rest on far more.
_SMALL_BLOCK, _LARGE_BLOCK = 2**19, 2**24


class Stream:
    """One thread parses a block while others are in compiled code, which releases the GIL."""

    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer
        self._threads, self._block_size = (
            (THREADS, _SMALL_BLOCK) if answerer.solver.compiled else (1, _LARGE_BLOCK)
        )
        self.statuses: Counter[str] = Counter()
        self._backstop_needed = self._backstop_won = 0

    def answer(self, lines: Iterable[Line]) -> Iterator[bytes]:
        with ThreadPoolExecutor(self._threads) as pool:
            ahead: deque[Future[Block]] = deque()
            try:
                for block in self._blocks(lines):
                    ahead.append(pool.submit(self._answer, block))
                    if len(ahead) > self._threads:
                        yield self._count(ahead.popleft())
            except UserError:  # the lines before one that cannot be read are still answered
                yield from map(self._count, ahead)
                raise
            yield from map(self._count, ahead)

    def summary(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.statuses.most_common())
        if self._answerer.name != "clstm":
            return counts
        return (
            f"{counts}; the backstop was needed for {self._backstop_needed:,} and won {self._backstop_won:,}"
        )

    def _blocks(self, lines: Iterable[Line]) -> Iterator[list[Line]]:
        block, size = [], 0
        try:
            for line in lines:
                block.append(line)
                size += len(line[1])
                if size >= self._block_size:
                    yield block
                    block, size = [], 0
        except UserError:
            yield block
            raise
        yield block

    def _answer(self, block: list[Line]) -> Block:
        answers, statistics = self._answerer.answer([text for _, text in block])
        for (number, _), answer in zip(block, answers, strict=True):
            if "error" in answer:
                answer["line"] = number
        return (encode_lines(answers), [answer["status"] for answer in answers], statistics)

    def _count(self, future: Future[Block]) -> bytes:
        text, statuses, statistics = future.result()
        self.statuses.update(statuses)
        self._backstop_needed += statistics.backstop_needed
        self._backstop_won += statistics.backstop_won
        return text
