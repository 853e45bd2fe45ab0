"""Talking to the API server: credentials, raw requests, small typed records, and list-watch loops."""

from scheduler.kube.client import JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH, ApiError, Client
from scheduler.kube.watching import Changes, Watch, list_all

__all__ = [
    "JSON_PATCH",
    "MERGE_PATCH",
    "STRATEGIC_PATCH",
    "ApiError",
    "Changes",
    "Client",
    "Watch",
    "list_all",
]
