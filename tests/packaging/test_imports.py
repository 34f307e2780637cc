"""A program imports only the modules and libraries that it uses."""

import subprocess
import sys
from pathlib import Path

OPTIONAL_LIBRARIES = [
    "boto3",
    "datasketch",
    "ddsketch",
    "google.protobuf",
    "jsonschema",
    "numpy",
    "opentelemetry",
    "prometheus_client",
    "psycopg",
    "pyarrow",
    "pydantic",
    "sqlalchemy",
    "starlette",
    "uvicorn",
]
UNUSED_LIBRARIES = ["avro", "click", "fastavro", "httpx", "lark", "rich"]
UNUSED_PACKAGES = [
    "pystreams.cli",
    "pystreams.clients",
    "pystreams.debezium",
    "pystreams.diagrams",
    "pystreams.operators.agg",
    "pystreams.runtime.changes",
    "pystreams.runtime.restoration.migrations",
    "pystreams.runtime.task.sink_task",
    "pystreams.runtime.task.tracing",
    "pystreams.serdes.avro.schema",
    "pystreams.serdes.registry",
    "pystreams.sinks.sql",
    "pystreams.web",
]
# The DSL's signatures and the planner refer to these modules' types.
SINK_DECLARATIONS = {"base", "operators", "parquet", "parquet.options"}

JSON_COUNT = """
import sys
import pystreams.transport.kafka
from pystreams import KafkaStreams, StreamsBuilder
from pystreams.testing import TopologyTestDriver

builder = StreamsBuilder()
builder.stream("in").group_by(lambda key, value: value["user"]).count().to_stream().to("out")
with TopologyTestDriver(builder.build()) as driver:
    driver.input("in").pipe(None, {"user": "ada"})
    assert [record.value for record in driver.output("out").read()] == [1]
print(*sys.modules)
"""
EVERY_COMMAND = f"""
import sys
sys.modules.update(dict.fromkeys({OPTIONAL_LIBRARIES}))
from pystreams.cli import _root

print(*(name for name in _root.list_commands(None) if _root.get_command(None, name)))
"""


def run_program(source):
    """Return the words that `source` prints in a new interpreter."""
    command, root = [sys.executable, "-c", source], Path(__file__).parents[2]
    return set(subprocess.check_output(command, cwd=root, text=True).split())


def list_submodules(modules, package):
    return {name.removeprefix(f"{package}.") for name in modules if name.startswith(f"{package}.")}


def test_a_json_count_imports_no_unused_feature():
    modules = run_program(JSON_COUNT)
    assert modules & {*OPTIONAL_LIBRARIES, *UNUSED_LIBRARIES, *UNUSED_PACKAGES} == set()
    assert list_submodules(modules, "pystreams.sinks") == SINK_DECLARATIONS
    assert list_submodules(modules, "pystreams.aggregations") == {"definition"}


def test_every_command_loads_without_the_extras():
    assert {"rescale", "state", "import-kafka-streams"} <= run_program(EVERY_COMMAND)
