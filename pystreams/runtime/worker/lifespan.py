"""Enters and exits the user's `lifespan` context manager in one worker."""

import asyncio
import logging
from collections.abc import Callable
from concurrent import futures
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial

from pystreams.config import Config
from pystreams.errors import ConfigError, StreamsError, UnavailableError

log = logging.getLogger(__name__)


class Lifespan:
    """A plain context manager runs on the task thread, and an async one on the loop of async
    steps. Neither is given the worker's error, so the code after a `yield` always runs."""

    def __init__(self, config: Config, get_loop: Callable[[], asyncio.AbstractEventLoop]) -> None:
        self._config, self._get_loop = config, get_loop
        self._exit: Callable[[], object] | None = None

    def enter(self) -> None:
        if self._config.lifespan is None:
            return
        try:
            manager = self._config.lifespan()
            if isinstance(manager, AbstractAsyncContextManager):
                self._enter_async(manager)
            elif isinstance(manager, AbstractContextManager):
                manager.__enter__()
                self._exit = partial(manager.__exit__, None, None, None)
            else:
                raise ConfigError(
                    f"lifespan returned a {type(manager).__name__}, not a context manager: "
                    "decorate it with contextlib.contextmanager or asynccontextmanager"
                )
        except StreamsError:
            raise
        except Exception as error:
            raise StreamsError(f"lifespan failed to start: {error!r}") from error

    def close(self) -> None:
        exit_manager, self._exit = self._exit, None
        try:
            if exit_manager:
                exit_manager()
        except Exception:
            log.exception("lifespan failed to close")

    def _enter_async(self, manager: AbstractAsyncContextManager[object]) -> None:
        entered, is_closing, loop = futures.Future[None](), asyncio.Event(), self._get_loop()

        async def run_manager() -> None:  # task groups must be exited by the task that entered
            async with manager:
                entered.set_result(None)
                await is_closing.wait()

        def exit_manager() -> None:
            loop.call_soon_threadsafe(is_closing.set)
            try:
                ended.result(self._config.shutdown_timeout.total_seconds())
            finally:
                ended.cancel()

        ended = asyncio.run_coroutine_threadsafe(run_manager(), loop)
        timeout = self._config.outage_timeout.total_seconds()
        futures.wait([entered, ended], timeout, futures.FIRST_COMPLETED)
        if entered.done():
            self._exit = exit_manager
        elif ended.cancel():
            raise UnavailableError(f"lifespan did not start within outage_timeout ({timeout} s)")
        else:
            ended.result()
