"""The event loop for users' coroutines."""

import asyncio
import threading

_CLOSE_TIMEOUT_SECONDS = 5


class UserEventLoop:
    """The host's loop if there is one; otherwise its own, on a thread started when first needed."""

    def __init__(self, host: asyncio.AbstractEventLoop | None) -> None:
        self._loop = host
        self._thread: threading.Thread | None = None

    def get(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            self._loop = loop = asyncio.new_event_loop()
            self._ended = loop.create_future()
            self._thread = threading.Thread(
                target=self._run, args=(loop,), name="pystreams-async", daemon=True
            )
            self._thread.start()
        return self._loop

    def close(self) -> None:
        if self._loop and self._thread:
            self._loop.call_soon_threadsafe(self._ended.set_result, None)
            self._thread.join(_CLOSE_TIMEOUT_SECONDS)
            self._loop = self._thread = None

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        async def wait_until_closed() -> None:
            await self._ended

        with asyncio.Runner(loop_factory=lambda: loop) as runner:  # cancels what is left
            runner.run(wait_until_closed())
