"""The jars of Apache Kafka, Kafka Streams and Avro, fetched once into the checkout's cache."""

import hashlib
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

POM = Path(__file__).with_name("pom.xml")
CACHE = (Path(__file__).parents[2] / ".cache").resolve()
FETCH_TIMEOUT_SECONDS = 600


def describe_missing():
    """Return the reason why `classpath` cannot be used on this machine, or None."""
    if shutil.which("java") is None:
        return "Java 25 is not installed"
    if not _get_jar_directory(None).exists() and shutil.which("mvn") is None:
        return "Maven 3.10 is not installed"
    return None


def classpath(kafka_version=None):
    """With `kafka_version`, return only the broker's jars, of that version."""
    jars = _get_jar_directory(kafka_version)
    options = [f"-Dkafka.version={kafka_version}", "-P!clients"] if kafka_version else []
    CACHE.mkdir(exist_ok=True)
    with FileLock(CACHE / "jars.lock", timeout=FETCH_TIMEOUT_SECONDS):
        if not jars.exists():
            partial = jars.with_suffix(".partial")
            goals = ["enforcer:enforce", "dependency:copy-dependencies"]
            mvn("-f", POM, *options, *goals, f"-DoutputDirectory={partial}")
            partial.rename(jars)
    return str(jars / "*")


def mvn(*arguments):
    command = ["mvn", "-q", "-B", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=FETCH_TIMEOUT_SECONDS)
    if result.returncode:
        raise RuntimeError(f"Maven failed:\n{result.stdout}{result.stderr}")


def _get_jar_directory(kafka_version):
    digest = hashlib.sha256(POM.read_bytes() + str(kafka_version).encode()).hexdigest()
    return CACHE / f"jars-{digest[:12]}"
