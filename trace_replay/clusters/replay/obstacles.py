"""Why a pod does not run, from its status."""

from typing import Any

_LASTING = (
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
)


def broken_container(pod: dict[str, Any]) -> str:
    """What keeps a container from running, if waiting is unlikely to mend it."""
    status = pod["status"]
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = container["state"].get("waiting", {})
        if waiting.get("reason") in _LASTING:
            last_words = container["lastState"].get("terminated", {}).get("message")
            return f"{waiting['reason']}: {last_words or waiting.get('message', '')}".strip()
    return ""


def unplaced(pod: dict[str, Any]) -> str:
    """Why it has no node, if a scheduler or a gate has given a reason."""
    conditions = pod["status"].get("conditions", ())
    return next((one.get("message", "") for one in conditions if one["type"] == "PodScheduled"), "")
