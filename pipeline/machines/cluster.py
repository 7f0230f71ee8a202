"""This process's place among several workers."""

import json
import os

from configs.errors import InputError


def task() -> tuple[int, int]:
    """This process's rank and the number of processes, from TF_CONFIG. Rank 0 is the chief."""
    try:
        settings = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = settings.get("cluster", {})
        tasks = [(role, index) for role in ("chief", "worker") for index in range(len(cluster.get(role, ())))]
        if set(cluster) - {"chief", "worker"}:
            raise ValueError("only chief and worker tasks are supported")
        return (
            (tasks.index((settings["task"]["type"], int(settings["task"]["index"]))), len(tasks)) if tasks else (0, 1)
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"TF_CONFIG cannot be used ({error}). Unset it, or write it as "
            '{"cluster": {"worker": ["host1:port", "host2:port"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
