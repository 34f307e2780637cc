"""Queries, metrics, health checks and a dashboard, over HTTP. Needs the `web` extra."""

try:
    from pystreams.web.application import WebApp
    from pystreams.web.server import serve
except ModuleNotFoundError as error:
    raise ImportError(f"{error.name} is missing; install pystreams' `web` extra") from error

__all__ = ["WebApp", "serve"]
