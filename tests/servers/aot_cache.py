"""A JVM ahead-of-time cache of the broker's classes, which halves the CPU time of its startup."""

import tempfile
from pathlib import Path

from filelock import FileLock

from tests.servers import maven
from tests.servers.kafka import START_TIMEOUT_SECONDS, KafkaCluster


def prepare_aot_cache():
    """Create the cache if it is missing, and return the JVM flags that load it.

    A JVM ignores a cache that another JVM version has created.
    """
    path = Path(maven.classpath()).parent.with_suffix(".aot")
    with FileLock(path.with_suffix(".lock"), timeout=3 * START_TIMEOUT_SECONDS):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as directory:
                output_path = Path(directory, path.name)
                with KafkaCluster(directory) as cluster:
                    cluster.stop()
                    cluster.jvm_flags.append(f"-XX:AOTCacheOutput={output_path}")
                    cluster.start()
                    cluster.stop()  # the JVM writes the cache when it exits
                output_path.rename(path)
    # Java 25 logs warnings about cached method adapters that it fails to link.
    return [f"-XX:AOTCache={path}", "-XX:+UnlockDiagnosticVMOptions", "-XX:-AOTAdapterCaching"]
