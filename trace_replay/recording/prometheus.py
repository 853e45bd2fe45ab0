"""Asks a Prometheus for what its series were within a span of time."""

import json
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from allocator.errors import UserError

Labels = dict[str, str]
Series = list[tuple[Labels, float]]

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
LONGEST = 400 * SECONDS["d"]
TIMEOUTS = 10, 150  # to connect, and for an answer: Prometheus gives a query up after 120 s
RETRY = Retry(
    10, backoff_factor=0.5, backoff_max=30, status_forcelist=(429, 502, 503, 504)
)  # over two minutes


def seconds_in(text: str) -> int:
    """Of a duration as Prometheus writes it, or of a bare number of seconds."""
    text = text.strip().lower()
    parts = re.findall(r"(\d+(?:\.\d+)?)([smhdw]|$)", text)
    seconds = sum(float(number) * SECONDS[unit or "s"] for number, unit in parts)
    if "".join(map("".join, parts)) != text or not 1 <= seconds <= LONGEST:
        raise UserError(f"--since is a time from 1s to 400d, such as 90m or 7d, not {text[:40]!r}")
    return round(seconds)


class Prometheus:
    def __init__(self, url: str, labels: Sequence[str] = (), token: str | None = None) -> None:
        """Only series with all the `labels`, each NAME=VALUE, count."""
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
        except ValueError as error:
            raise UserError(f"--prometheus is no URL: {error}") from None
        self._url = parts._replace(path=f"{parts.path.rstrip('/')}/api/v1/query").geturl()
        self.name = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()  # no password
        self._matchers = [_matcher(label) for label in labels]
        self._session = requests.Session()
        if token:
            self._session.headers["Authorization"] = f"Bearer {token.strip()}"

    def now(self) -> float:
        """By its own clock. From this first answer on, a failure is taken to be passing."""
        ((_, now),) = self.ask("vector(time())")
        for scheme in "http://", "https://":
            self._session.mount(scheme, HTTPAdapter(max_retries=RETRY))
        return now

    def select(self, metric: str, *matchers: str) -> str:
        return f"{metric}{{{','.join([*matchers, *self._matchers])}}}"

    def ask(self, query: str, at: float | None = None) -> Series:
        try:
            reply = self._session.get(self._url, params={"query": query, "time": at}, timeout=TIMEOUTS)
        except requests.RequestException as error:
            cause = getattr(error.args[0] if error.args else None, "reason", type(error).__name__)
            raise UserError(f"no answer from {self.name}: {cause}") from None
        try:
            answer = reply.json()
            if answer["status"] != "success":
                raise UserError(f"{self.name} refused a query: {answer['error']}")
            return [(series["metric"], float(series["value"][1])) for series in answer["data"]["result"]]
        except (ValueError, LookupError, TypeError):
            hint = "; put a token in $PROMETHEUS_TOKEN" * (reply.status_code in (401, 403))
            raise UserError(
                f"{self.name} answered {reply.status_code}, and not as Prometheus does{hint}"
            ) from None


def _matcher(label: str) -> str:
    name, equals, value = label.partition("=")
    if not (equals and re.fullmatch(r"[a-zA-Z_]\w*", name, re.ASCII)):
        raise UserError(f"--label {label[:60]}: write NAME=VALUE, such as cluster=prod")
    return f"{name}={json.dumps(value, ensure_ascii=False)}"  # PromQL's strings take JSON's escapes
