"""The guard of commands that need a stopped application."""

from collections.abc import Collection

from pystreams.errors import ApplicationRunningError
from pystreams.transport.protocol import Transport


def refuse_if_running(transport: Transport, group: str, own_instance_id: str | None = None) -> None:
    """Raise `ApplicationRunningError` if the group has members without `own_instance_id`."""
    members = transport.run(transport.list_group_members(group))
    refuse_other_members(group, members, own_instance_id)


def refuse_other_members(group: str, members: Collection[str], own_instance_id: str | None) -> None:
    others = [m for m in members if not (own_instance_id and m.startswith(f"{own_instance_id}-"))]
    if others:
        raise ApplicationRunningError(
            f"{group} is running (workers: {len(others)}): stop every instance first. One that "
            "was killed, or has an instance_id, counts until its session_timeout has passed"
        )
