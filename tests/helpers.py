"""Shorthands that many tests use."""

import time
from datetime import timedelta

DEADLINE = 120  # seconds; far more than anything takes, even on a busy machine


def ms(count):
    return timedelta(milliseconds=count)


def pairs(driver, topic="out"):
    return [(record.key, record.value) for record in driver.output(topic).read()]


def values(driver, topic="out"):
    return [record.value for record in driver.output(topic).read()]


def wait_until(
    condition, description="the condition", *watched_apps, timeout=DEADLINE, interval=0.005
):
    """Poll until `condition()` is true, and return its value. Fail if a watched app exits.

    The first `interval` between polls grows to 0.1 s, if it is less."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        for app in watched_apps:
            app.require_alive()
        assert time.monotonic() < deadline, f"timed out after {timeout} s waiting for {description}"
        time.sleep(interval)
        interval = max(interval, min(1.2 * interval, 0.1))
    return result
