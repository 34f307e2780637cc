"""Server processes that cannot outlive the tests."""

import subprocess
import sys

_WATCHDOG = "import os, sys; sys.stdin.read(); os.kill(int(sys.argv[1]), 9)"


def start_watchdog(pid):
    """Start a process that kills `pid` once its stdin closes, even by SIGKILL of this one."""
    command = [sys.executable, "-S", "-c", _WATCHDOG, str(pid)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def spawn_server(stack, command, **options):
    """Start `command` with a watchdog, and kill both when `stack` closes."""
    server = stack.enter_context(subprocess.Popen(command, start_new_session=True, **options))
    stack.callback(server.kill)
    watchdog = stack.enter_context(start_watchdog(server.pid))
    stack.callback(watchdog.kill)
    return server
