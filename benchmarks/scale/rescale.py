"""a rescale from 4 to 12 partitions, which is killed once, and a check of every count"""

from tests.changes.rescale_scenario import run_rescale

DEFAULT_SIZE, SIZE_HELP = 1_000_000, "keys in the store"


def run_measurement(fixture, size):
    return run_rescale(fixture, size)
