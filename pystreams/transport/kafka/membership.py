"""Consumer group membership, using the classic group protocol."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from io import BytesIO
from typing import Any

from pystreams.errors import ConfigError, UnavailableError
from pystreams.transport.kafka import apis
from pystreams.transport.kafka.coordinator import Coordinator
from pystreams.transport.kafka.error_codes import (
    BrokerError,
    ErrorCode,
    RetriableError,
    check_error_code,
)
from pystreams.transport.kafka.retries import RetryBackoff
from pystreams.transport.kafka.settings import Settings, to_milliseconds
from pystreams.transport.kafka.wire import group_indexes_by_topic
from pystreams.transport.protocol import Assignor, Generation, MemberAssignment

HEARTBEAT_INTERVAL_SECONDS = 0.5
LEAVE_TIMEOUT_SECONDS = 3  # after this, the session timeout removes the member

_REJOIN_CODES = (
    ErrorCode.ILLEGAL_GENERATION,
    ErrorCode.REBALANCE_IN_PROGRESS,
    ErrorCode.UNKNOWN_MEMBER_ID,
)


def get_member_fields(generation: Generation) -> dict[str, Any]:
    return {
        "group": generation.group,
        "generation": generation.number,
        "member_id": generation.member_id,
        "instance_id": generation.instance_id,
    }


class KafkaMembership:
    def __init__(
        self,
        group: Coordinator,
        instance_id: str | None,
        settings: Settings,
        wake: Callable[[], None],
    ) -> None:
        self.must_rejoin = True
        self.heartbeat_listener: Callable[[], None] | None = None
        self._group = group
        self._instance_id = instance_id
        self._settings = settings
        self._wake = wake
        self._member_id = ""
        self._heartbeats: asyncio.Task[None] | None = None
        self._failure: Exception | None = None  # of the heartbeat task; `join` raises it
        # The coordinator responds to JoinGroup only when all members have joined.
        self._join_timeout = settings.rebalance_timeout + settings.request_timeout

    async def join(self, topics: Collection[str], data: bytes, assign: Assignor) -> Generation:
        self._stop_heartbeats()  # not required while JoinGroup is pending
        failure, self._failure = self._failure, None
        if failure:
            raise failure
        subscription = apis.SUBSCRIPTION.encode((0, sorted(topics), data))
        backoff = RetryBackoff(
            f"join group {self._group.key!r}", self._join_timeout + self._settings.outage_timeout
        )
        while True:
            try:
                generation = await self._send_sync_group(
                    await self._send_join_group(subscription), assign
                )
            except BrokerError as error:
                self._handle_group_error(error)
                await backoff.sleep(RetriableError("the group is still rebalancing"))
            else:
                self.must_rejoin = False
                self._heartbeats = asyncio.create_task(self._run_heartbeats(generation))
                return generation

    async def remove_member(self, member_id: str) -> None:
        action = f"remove a member from group {self._group.key!r}"

        def parse_response(response: Any) -> None:
            for code in (response.error, *(member.error for member in response.members)):
                if code not in (ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.GROUP_ID_NOT_FOUND):
                    check_error_code(code, action)

        request = apis.LEAVE_GROUP(group=self._group.key, members=[(member_id, None)])
        await self._group.send_request(action, request, parse_response)

    async def leave(self, *, is_final: bool = False) -> None:
        self._stop_heartbeats()
        if self._member_id and (is_final or self._instance_id is None):
            member_id, self._member_id = self._member_id, ""
            with suppress(TimeoutError, UnavailableError):
                await asyncio.wait_for(self.remove_member(member_id), LEAVE_TIMEOUT_SECONDS)

    async def _send_join_group(self, subscription: bytes) -> Any:
        action = f"join group {self._group.key!r}"

        def parse_response(response: Any) -> Any:
            if response.error != ErrorCode.MEMBER_ID_REQUIRED:
                check_error_code(response.error, action)
            self._member_id = response.member_id
            return response

        while True:
            request = apis.JOIN_GROUP(
                group=self._group.key,
                session_ms=to_milliseconds(self._settings.session_timeout),
                rebalance_ms=to_milliseconds(self._settings.rebalance_timeout),
                member_id=self._member_id,
                instance_id=self._instance_id,
                protocol_type="consumer",  # so that Kafka's tools show members and lag
                protocols=[("pystreams", subscription)],
            )
            response = await self._group.send_request(
                action, request, parse_response, self._join_timeout
            )
            if not response.error:
                return response

    async def _send_sync_group(self, joined: Any, assign: Assignor) -> Generation:
        assignments = []
        if joined.leader == joined.member_id:
            members = {
                member.member_id: apis.SUBSCRIPTION.decode(BytesIO(member.subscription)).data
                for member in joined.members
            }
            member_assignments = assign(members)
            for member_id in members:
                partitions, data = member_assignments.get(member_id, MemberAssignment((), b""))
                encoded = apis.ASSIGNMENT.encode((0, group_indexes_by_topic(partitions), data))
                assignments.append((member_id, encoded))
        group = self._group.key
        generation = Generation(group, joined.generation, joined.member_id, self._instance_id, b"")
        request = apis.SYNC_GROUP(**get_member_fields(generation), assignments=assignments)
        response = await self._group.send_request(
            f"join group {group!r}", request, timeout=self._join_timeout
        )
        return generation._replace(data=apis.ASSIGNMENT.decode(BytesIO(response.assignment)).data)

    async def _run_heartbeats(self, generation: Generation) -> None:
        try:
            await self._send_heartbeats(generation)
        except Exception as error:
            self._failure = error
        self._request_rejoin()

    async def _send_heartbeats(self, generation: Generation) -> None:
        """Return when the coordinator reports that the generation has ended."""
        session = self._settings.session_timeout
        request = apis.HEARTBEAT(**get_member_fields(generation))
        action = f"send a heartbeat to group {generation.group!r}"
        last_response_at = time.monotonic()
        while True:
            await asyncio.sleep(min(HEARTBEAT_INTERVAL_SECONDS, session / 4))
            try:
                async with asyncio.timeout(session):
                    await self._group.send_request_once(action, request, timeout=session / 3)
            except RetriableError, TimeoutError:
                if time.monotonic() - last_response_at > session:
                    self._request_rejoin()
                continue
            except BrokerError as error:
                self._handle_group_error(error)
                if error.code != ErrorCode.REBALANCE_IN_PROGRESS:
                    return
                self._request_rejoin()  # heartbeats continue while the caller commits
            last_response_at = time.monotonic()
            if listener := self.heartbeat_listener:
                listener()

    def _handle_group_error(self, error: BrokerError) -> None:
        """Prepare for the next join. Raise if a rejoin cannot resolve `error`."""
        if error.code == ErrorCode.FENCED_INSTANCE_ID:
            raise ConfigError(
                f"Another process has joined group {self._group.key!r} with the instance id "
                f"{self._instance_id!r}. Give each running instance its own."
            ) from error
        if error.code not in _REJOIN_CODES:
            raise error
        if error.code == ErrorCode.UNKNOWN_MEMBER_ID:
            self._member_id = ""

    def _request_rejoin(self) -> None:
        self.must_rejoin = True
        self._wake()

    def _stop_heartbeats(self) -> None:
        self.must_rejoin = True
        if self._heartbeats:
            self._heartbeats.cancel()
