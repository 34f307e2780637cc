"""Helpers that drive a transport, and that alter a broker's responses through the proxy."""

import struct
from io import BytesIO

from pystreams.record import TopicPartition
from pystreams.transport.kafka import apis
from pystreams.transport.protocol import MemberAssignment, NewTopic, OffsetAndMetadata
from tests.helpers import wait_until

TIMEOUT_SECONDS = 30


def create_topic(transport, name, partitions=1, config=None):
    transport.run(transport.create_topics([NewTopic(name, partitions, config or {})]))
    return [TopicPartition(name, number) for number in range(partitions)]


def assign_own_data(members):
    return {member: MemberAssignment([], data) for member, data in members.items()}


def join_group(transport, group, instance_id=None, data=b""):
    membership = transport.create_membership(group, instance_id)
    return membership, transport.run(membership.join([], data, assign_own_data))


def build_accumulator(transport, partition, values):
    accumulator = transport.create_accumulator()
    accumulator.add([(partition, 1000, b"key", value, []) for value in values])
    return accumulator


def append_records(transport, partition, values):
    """Write outside any transaction."""
    producer = transport.run(transport.create_producer(None))
    return transport.run(producer.send(build_accumulator(transport, partition, values)))


class App:
    """A group member that writes to `partition` and commits offsets of `source`."""

    def __init__(self, transport, name, partition, transactional=True, get_scope=None):
        self.transport = transport
        self.group = name
        self.partition = self.source = partition
        self.membership, self.generation = join_group(transport, name)
        self.producer = transport.run(
            transport.create_producer(name if transactional else None, get_scope)
        )

    def send(self, *values):
        accumulator = build_accumulator(self.transport, self.partition, values)
        return self.transport.run(self.producer.send(accumulator))

    def commit(self, offset=1):
        offsets = {self.source: OffsetAndMetadata(offset, "")}
        self.transport.run(self.producer.commit(offsets, self.generation))

    def reset(self):
        self.transport.run(self.producer.reset())

    def rejoin(self):
        self.generation = self.transport.run(self.membership.join([], b"", assign_own_data))

    def get_committed_offset(self):
        job = self.transport.fetch_committed_offsets(self.group, [self.source], stable=True)
        found = self.transport.run(job)
        return found[self.source].offset if found else None


def get_offset(transport, partition, spec):
    return transport.run(transport.list_offsets([partition], spec))[partition]


def read_records(transport, partition, offset=0):
    """Every committed record, once no transaction is open."""
    wait_until(
        lambda: (
            get_offset(transport, partition, "stable") == get_offset(transport, partition, "end")
        )
    )
    end = get_offset(transport, partition, "end")
    records = []
    while offset < end:
        fetched = transport.run(transport.fetch_records(partition, offset))
        records += fetched.records
        offset = fetched.next_offset
    return records


def read_values(transport, partition, offset=0):
    return [record.value for record in read_records(transport, partition, offset)]


def poll_values(reader, count):
    """The values of at least `count` more records."""
    values = []
    while len(values) < count:
        values += [record.value for record in wait_until(reader.poll).records]
    return values


def build_values(count, size=1):
    return [str(number).encode().ljust(size) for number in range(count)]


def set_outage_timeout(transport, seconds):
    """Applies to later requests only, because test setup may take longer."""
    vars(transport._settings)["outage_timeout"] = seconds


def rewrite_response(proxy, api, change, times=1):
    """Forward the next `times` requests, or all if it is None, and pass each decoded response
    through `change`."""

    def handler(request, forward):
        response = forward()
        header_size = 5 if api.response.has_tagged_fields else 4
        decoded = api.response.decode(BytesIO(response[header_size:]))
        return response[:header_size] + api.response.encode(change(decoded))

    if times is None:
        proxy.overrides[api.key] = handler
    else:
        proxy.intercept(api.key, handler, times)


def decode_request(api, request):
    """For APIs without tagged fields."""
    client_id_size = int.from_bytes(request[8:10])
    return api.request.decode(BytesIO(request[10 + client_id_size :]))


def remove_records(response):
    """Change a Fetch response into the one that Redpanda sends under memory pressure."""
    return map_partitions(response, lambda row: row._replace(records=b""))


def limit_versions(proxy, limits):
    """Advertise these maximum versions by API key, and disconnect on a request above them.

    An API whose maximum is None is not advertised.
    """

    def change(response):
        rows = [
            row._replace(max_version=limits.get(row.key, row.max_version)) for row in response.apis
        ]
        return response._replace(apis=[row for row in rows if row.max_version is not None])

    def check_version(request, forward):
        key, version = struct.unpack_from(">hh", request)
        return forward() if limits[key] is not None and version <= limits[key] else None

    rewrite_response(proxy, apis.API_VERSIONS, change, times=None)
    proxy.overrides |= dict.fromkeys(limits, check_version)


def inject_response(proxy, api, response, times=1):
    """Send `response` without forwarding the request."""
    tags = b"\0" if api.response.has_tagged_fields else b""
    proxy.intercept(
        api.key, lambda request, _: request[4:8] + tags + api.response.encode(response), times
    )


def drop_response(proxy, api):
    proxy.intercept(api.key, lambda _, forward: forward() and None)


def map_partitions(response, change):
    topics = [t._replace(partitions=[change(row) for row in t.partitions]) for t in response.topics]
    return response._replace(topics=topics)


def build_produce_error(partition, code):
    return [(partition.topic, [(partition.partition, code, -1, -1, -1, [], None)])], 0


def reject_segment_configs(proxy, code):
    """As MSK Express and MSK Serverless do."""

    def handler(request, forward):
        topics = decode_request(apis.CREATE_TOPICS, request).topics
        if not any(entry.name.startswith("segment.") for topic in topics for entry in topic.config):
            return forward()
        rows = [(topic.name, code, "segment configs cannot be set") for topic in topics]
        return request[4:8] + apis.CREATE_TOPICS.response.encode((0, rows))

    proxy.overrides[apis.CREATE_TOPICS.key] = handler


def elect_leader(proxy, partition, *, last_epoch, end_offset):
    """Report leader epoch 5, with a log in which `last_epoch` ends at `end_offset`."""
    response = (0, [(partition.topic, [(0, partition.partition, last_epoch, end_offset)])])
    encoded = apis.OFFSET_FOR_LEADER_EPOCH.response.encode(response)
    proxy.overrides[apis.OFFSET_FOR_LEADER_EPOCH.key] = lambda request, _: request[4:8] + encoded

    def change(response):
        changed = map_partitions(response, lambda row: row._replace(leader_epoch=5))
        pairs = zip(response.topics, changed.topics, strict=True)
        return response._replace(
            topics=[new if new.name == partition.topic else old for old, new in pairs]
        )

    rewrite_response(proxy, apis.METADATA, change, times=None)
