"""Error responses."""

from typing import Literal

from pystreams.errors import StreamsError

ErrorCode = Literal[
    "bad_request",
    "token_required",
    "forbidden",
    "no_such_store",
    "no_such_key",
    "unreadable",
    "misconfigured",
    "not_ready",
]

STATUS_BY_CODE: dict[ErrorCode, int] = {
    "bad_request": 400,
    "token_required": 401,
    "forbidden": 403,
    "no_such_store": 404,
    "no_such_key": 404,
    "unreadable": 500,
    "misconfigured": 502,
    "not_ready": 503,
}


class HttpError(StreamsError):
    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code: ErrorCode = code
