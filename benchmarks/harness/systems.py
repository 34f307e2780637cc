"""The systems under test, and how each is installed and started."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from tests.servers import maven

APP_DIRECTORY = Path(__file__).parents[1] / "apps"
CACHE_DIRECTORY = maven.CACHE / "benchmarks"
INSTALL_TIMEOUT_SECONDS = 600
QUIX_REQUIREMENT = "quixstreams==3.28.*"
FLINK_VERSION = "2.3.1"
FLINK_CONNECTOR = "org.apache.flink:flink-sql-connector-kafka:5.1.0-2.3"
JAVA_COMMAND = ["java", "--enable-native-access=ALL-UNNAMED", "-XX:+UseTransparentHugePages"]


@dataclass(frozen=True)
class Installation:
    command: list[str]
    version: str


@dataclass(frozen=True)
class System:
    name: str
    label: str
    install: Callable[[], Installation]
    # The names of the settings that its app accepts. The first is usually the fastest.
    settings: tuple[str, ...]
    # How long it runs after its first commit. A JVM needs part of that for JIT compilation.
    time_limit_seconds: float


def _run_command(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=INSTALL_TIMEOUT_SECONDS,
    ).stdout.strip()


def _build_once(name: str, fingerprint: str, build: Callable[[Path], None]) -> Path:
    """Return the cache directory `name`, after calling `build` if `fingerprint` has changed."""
    directory = CACHE_DIRECTORY / name
    fingerprint_file = directory / "fingerprint.txt"
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE_DIRECTORY / f"{name}.lock", timeout=INSTALL_TIMEOUT_SECONDS):
        if not fingerprint_file.exists() or fingerprint_file.read_text() != fingerprint:
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            build(directory)
            fingerprint_file.write_text(fingerprint)
    return directory


def _compile_java(name: str, classpath: str) -> str:
    """Compile the sources under apps/`name`, and return the class path to run them."""
    sources = sorted((APP_DIRECTORY / name).glob("*.java"))

    def build(directory: Path) -> None:
        _run_command("javac", "-proc:none", "-cp", classpath, "-d", directory, *sources)

    directory = _build_once(f"{name}-classes", "".join(map(Path.read_text, sources)), build)
    return f"{directory}{os.pathsep}{classpath}"


def _get_java_version() -> str:
    return _run_command("java", "--version").splitlines()[0]


def get_kafka_version() -> str:
    """Return the version of both the broker and Kafka Streams."""
    jar = next(Path(maven.classpath()).parent.glob("kafka-streams-[0-9]*.jar"))
    return jar.stem.removeprefix("kafka-streams-")


@cache
def _install_pystreams() -> Installation:
    command = [sys.executable, "-m", "benchmarks.apps.pystreams_app"]
    return Installation(command, version("pystreams"))


@cache
def _install_kafka_streams() -> Installation:
    classpath = _compile_java("java", maven.classpath())
    command = [*JAVA_COMMAND, "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", classpath]
    return Installation([*command, "JavaApp"], f"{get_kafka_version()} on {_get_java_version()}")


@cache
def _install_flink() -> Installation:
    requirement = f"apache-flink-libraries=={FLINK_VERSION}"

    def build(directory: Path) -> None:
        _run_command(sys.executable, "-m", "pip", "install", "-q", "-t", directory, requirement)
        output_option = f"-DoutputDirectory={directory / 'pyflink/lib'}"
        maven.mvn("dependency:copy", f"-Dartifact={FLINK_CONNECTOR}", output_option)

    directory = _build_once("flink", f"{requirement} {FLINK_CONNECTOR}", build)
    classpath = _compile_java("flink", str(directory / "pyflink/lib/*"))
    command = [*JAVA_COMMAND, "-cp", classpath, "FlinkApp"]
    return Installation(command, f"{FLINK_VERSION} on {_get_java_version()}")


@cache
def _install_quix() -> Installation:
    def build(directory: Path) -> None:
        _run_command(sys.executable, "-m", "venv", directory)
        _run_command(directory / "bin/python", "-m", "pip", "install", "-q", QUIX_REQUIREMENT)

    python = _build_once("quix", f"{QUIX_REQUIREMENT} {sys.version}", build) / "bin/python"
    script = "from importlib.metadata import version; print(version('quixstreams'))"
    command = [str(python), str(APP_DIRECTORY / "quix_app.py")]
    return Installation(command, _run_command(python, "-c", script))


SYSTEMS = {
    system.name: system
    for system in [
        System("pystreams", "pystreams", _install_pystreams, ("defaults",), 20),
        System("java", "Kafka Streams", _install_kafka_streams, ("tuned", "defaults"), 18),
        System("flink", "Flink SQL", _install_flink, ("tuned",), 20),
        System("quix", "Quix Streams", _install_quix, ("tuned",), 9),
    ]
}
