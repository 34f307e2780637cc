"""Real instances of an app, each on a thread of this process."""

import asyncio
import socket
import threading
from concurrent.futures import Future
from contextlib import contextmanager

import httpx
import uvicorn

from pystreams import KafkaStreams

TOKEN = "correct-horse-battery"


def create_client(url, token=None):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=30)


def make_app(topology, name, servers, state_dir, **settings):
    return KafkaStreams(
        topology, application_id=name, bootstrap_servers=servers, state_dir=state_dir, **settings
    )


@contextmanager
def run_in_background(app, host=None, port=None):
    """Run the app with `async with`, and on the same loop an ASGI host if one is given."""
    started, stop = Future(), threading.Event()

    async def main():
        try:
            async with app:
                started.set_result(None)
                await asyncio.to_thread(stop.wait)
        except Exception as error:
            if not started.done():
                started.set_exception(error)
            await asyncio.to_thread(stop.wait)

    async def with_host():
        server = uvicorn.Server(uvicorn.Config(host, port=port, log_config=None, ws="none"))
        serving = asyncio.create_task(server.serve())
        await main()
        server.should_exit = True
        await serving

    thread = threading.Thread(target=asyncio.run, args=(with_host() if host else main(),))
    thread.start()
    try:
        started.result(60)
        yield app
    finally:
        stop.set()
        thread.join(60)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
