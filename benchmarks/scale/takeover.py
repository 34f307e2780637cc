"""a Java Kafka Streams app that stops halfway, and is finished by pystreams"""

from tests.changes.takeover_scenario import run_takeover
from tests.servers import maven

DEFAULT_SIZE, SIZE_HELP = 10_000, "input records"


def run_measurement(fixture, size):
    return run_takeover(fixture, maven.classpath(), size)
