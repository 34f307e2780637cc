"""A store across the whole app: each partition is read locally, or from the worker that owns it."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor, wait

import msgspec

from pystreams.runtime.assignment.group_member import Peer
from pystreams.runtime.kafka_streams import KafkaStreams
from pystreams.runtime.queries.key_locator import KeyLocator
from pystreams.runtime.queries.store_provider import find_sub_topology
from pystreams.serdes.base import get_format
from pystreams.serdes.registry.serde import RegistrySerde
from pystreams.state.spec import StoreSpec
from pystreams.state.typed import TypedStore
from pystreams.topology.layout import TaskId
from pystreams.web.http_errors import HttpError
from pystreams.web.peers import READ_PATH, PeerClient
from pystreams.web.query_request import QueryRequest, encode_cursor, parse_query_request
from pystreams.web.reads import Page, StoreRead, merge_pages, read_partitions

# A result that returns through the event loop waits for the GIL after each of several system
# calls. Blocking the loop for up to this long avoids those waits for most pages.
_MAX_BLOCKING_SECONDS = 0.005
_MAX_INLINE_ROWS = 100


class _Local:
    """This worker, as opposed to a peer's URL."""


_LOCAL = _Local()
_Host = _Local | str | None


class PeerReadRequest(msgspec.Struct):
    """The receiver reads only its own state, so no request is forwarded twice."""

    read: StoreRead
    partitions: list[int]
    signature: str  # the sender's `StoreSpec.signature`


class DistributedStore:
    def __init__(
        self, app: KafkaStreams, spec: StoreSpec, peers: PeerClient, executor: Executor
    ) -> None:
        self.spec = spec
        self._app, self._peers, self._executor = app, peers, executor
        self._sub_topology = find_sub_topology(app.plan, spec.name)
        self._typed = app.store(spec.name)  # for its serdes
        self._opened: dict[tuple[int, bool], TypedStore] = {}
        self._locator: KeyLocator | None = None
        self._may_block = any(
            get_format(inner := getattr(serde, "inner", serde)) is None
            or isinstance(inner, RegistrySerde)
            for serde in (spec.keys, spec.values)
        )

    async def query(self, parameters: Mapping[str, str]) -> bytes:
        """The JSON of a row or a page."""
        query, primary_partitions, fallback_partitions = await self._run(
            lambda: self._route(parameters), is_inline=not self._may_block
        )
        read = query.read
        if query.is_lookup:
            return await self._look_up(read, primary_partitions, fallback_partitions)
        pages = []
        for result in await self._read_all(read, primary_partitions + fallback_partitions):
            if isinstance(result, BaseException):
                raise result
            pages.append(result)
        page = merge_pages(pages, read)
        return msgspec.json.encode(
            {
                "rows": [msgspec.Raw(row.json) for row in page.rows],
                "next": encode_cursor(page.rows[-1].position) if page.has_more else None,
            }
        )

    async def read_locally(self, read: StoreRead, partitions: Iterable[int]) -> Page:
        existing = self._get_locator().partitions
        if not all(partition in existing for partition in partitions):
            raise HttpError("not_ready", f"store {read.store!r} has other partitions here")
        stores = {partition: self._open(partition, read.stale) for partition in partitions}
        # With a prefix of a JSON object, a scan may pass over any number of keys.
        is_short = read.limit <= _MAX_INLINE_ROWS and not read.spelled_prefix
        return await self._run(
            lambda: read_partitions(stores, read), is_inline=is_short and not self._may_block
        )

    async def _run[T](self, work: Callable[[], T], *, is_inline: bool) -> T:
        """While a task holds the GIL, switching threads costs more than a short read."""
        if is_inline:
            return work()
        future = self._executor.submit(work)
        wait([future], _MAX_BLOCKING_SECONDS)
        return future.result() if future.done() else await asyncio.wrap_future(future)

    def _route(self, parameters: Mapping[str, str]) -> tuple[QueryRequest, list[int], list[int]]:
        """Return the query, the partitions that should have its rows, and those that might."""
        query = parse_query_request(self._typed, parameters)
        locator = self._get_locator()
        if query.partition is not None:
            if query.partition not in locator.partitions:
                last = len(locator.partitions) - 1
                raise HttpError("bad_request", f"partition must be from 0 to {last}")
            return query, [query.partition], []
        if query.read.key is None:
            return query, list(locator.partitions), []
        return query, *locator.locate(query.key, query.read.key)

    async def _look_up(
        self, read: StoreRead, primary_partitions: list[int], fallback_partitions: list[int]
    ) -> bytes:
        """A key is absent only if every partition that could hold it reports it absent."""
        for partitions in (primary_partitions, fallback_partitions):
            results = await self._read_all(read, partitions)
            for result in results:
                if isinstance(result, Page) and result.rows:
                    return result.rows[0].json
            for result in results:
                if isinstance(result, BaseException):
                    raise result
        raise HttpError("no_such_key", f"store {read.store!r} has no such key")

    async def _read_all(self, read: StoreRead, partitions: list[int]) -> list[Page | BaseException]:
        groups: dict[tuple[_Host, ...], list[int]] = {}
        for partition in partitions:
            groups.setdefault(self._list_hosts(partition, read.stale), []).append(partition)
        calls = [self._read_with_failover(hosts, read, group) for hosts, group in groups.items()]
        if len(calls) == 1:  # spares a task, and with it a pass of the event loop
            return [await calls[0]]
        return list(await asyncio.gather(*calls))

    async def _read_with_failover(
        self, hosts: tuple[_Host, ...], read: StoreRead, partitions: list[int]
    ) -> Page | Exception:
        failure: Exception = HttpError("not_ready", f"partition {partitions[0]} has no owner yet")
        for host in hosts:
            try:
                if isinstance(host, _Local):
                    return await self.read_locally(read, partitions)
                request = PeerReadRequest(read, partitions, self.spec.signature)
                return await self._peers.call(host, READ_PATH, request, Page)
            except Exception as error:
                failure = error
        return failure

    def _list_hosts(self, partition: int, stale: bool) -> tuple[_Host, ...]:
        """The owner; or for a stale read, this worker, then the owner, then standbys."""
        assignment = self._app.get_store_provider().require_snapshot(self.spec.name).assignment
        assert assignment is not None
        if self._sub_topology.is_global:
            return (_LOCAL,)
        task, own_id = TaskId(self._sub_topology.number, partition), assignment.generation.member_id
        peers: list[Peer] = [peer for peer in assignment.peers if task in peer.active]
        if stale:
            peers += [peer for peer in assignment.peers if task in peer.standby]
        peers.sort(key=lambda peer: peer.member_id != own_id)
        return tuple(_LOCAL if peer.member_id == own_id else peer.url for peer in peers)

    def _get_locator(self) -> KeyLocator:
        worker = self._app.get_store_provider().require_snapshot(self.spec.name).context
        locator = self._locator
        if locator is None or locator.worker is not worker:
            locator = self._locator = KeyLocator(worker, self.spec.name)
        return locator

    def _open(self, partition: int, stale: bool) -> TypedStore:
        """Kept, since binding a serde may cost far more than a read."""
        if (partition, stale) not in self._opened:
            self._opened[partition, stale] = self._app.get_store_provider().open_partition(
                self.spec.name, partition, allow_stale=stale
            )
        return self._opened[partition, stale]
