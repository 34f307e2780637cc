import pytest

from benchmarks.driver_cases import CASES, START_MS, build_topology
from pystreams.testing import TopologyTestDriver


@pytest.mark.parametrize("name", CASES)
def test_each_case_writes_output(name):
    case = CASES[name]
    with TopologyTestDriver(build_topology(case)) as driver, driver.backlog():
        for index, (topic, key, value) in enumerate(case.generate_input(600)):
            driver.input(topic).pipe(key, value, timestamp=START_MS + 20 * index)
    counter = "parquet_rotations" if name == "Parquet" else "written_records"
    assert sum(driver.metrics()[counter].values()) > 0
