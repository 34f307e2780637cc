"""docker-compose.yml runs the Kafka version that the tests run, and only on loopback."""

import re
from pathlib import Path

from tests.servers.maven import POM

COMPOSE = (Path(__file__).parents[2] / "docker-compose.yml").read_text()


def test_kafka_image_has_the_tested_version():
    version = re.search(r"<kafka.version>(.*?)<", POM.read_text())[1]
    assert f"image: apache/kafka:{version}\n" in COMPOSE


def test_ports_are_bound_to_loopback():
    assert set(re.findall(r'- "(.*?):?\d+:\d+"', COMPOSE)) == {"127.0.0.1"}


def test_the_s3_server_is_behind_a_profile():
    assert re.search(r"image: .*\n +profiles: \[s3\]", COMPOSE)
    assert "minio/minio" not in COMPOSE
