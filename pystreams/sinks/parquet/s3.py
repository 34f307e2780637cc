"""Publishing files in an S3 bucket."""

from collections.abc import Mapping
from functools import cached_property
from typing import IO, Any

from pystreams.errors import AccessError, ConfigError, StreamsError, UnavailableError
from pystreams.lazy import import_extra

_DIGEST = "pystreams-digest"
# An upload blocks the worker, so boto3 fails fast and the task retries.
_CLIENT_CONFIG = {"connect_timeout": 5, "read_timeout": 30, "retries": {"total_max_attempts": 1}}
_RETRIABLE_STATUSES = (408, 409, 429)  # and every server error but 501
_RETRIABLE_CODES = ("BadDigest", "IncompleteBody", "PriorRequestNotComplete", "RequestTimeout")
# S3 passes on a KMS error with status 400, under KMS's own code.
_RETRIABLE_KMS_CODES = ("DependencyTimeout", "KeyUnavailable", "KMSInternal")
_ACCESS_HINT = (
    "check that the bucket exists, and that the credentials allow s3:PutObject and s3:GetObject"
)
_CREDENTIAL_CODES = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")


class S3FileSystem:
    def __init__(self, name: str, prefix: str, settings: Mapping[str, Any]) -> None:
        import_extra("boto3", "s3")
        self._name, self._prefix = name, f"{prefix}/" if prefix else ""
        self._settings = dict(settings)
        self.url = f"s3://{name}/{prefix}".rstrip("/")

    @cached_property
    def _client(self) -> Any:
        import boto3
        from botocore.config import Config

        config = Config(**_CLIENT_CONFIG).merge(self._settings.get("config") or Config())
        try:
            return boto3.Session().client("s3", **{**self._settings, "config": config})
        except (TypeError, ValueError) as error:
            raise ConfigError(f"boto3 refuses the s3 option of {self.url}: {error}") from None

    def publish(self, path: str, content: IO[bytes], digest: str) -> bool:
        from botocore import exceptions

        object_id = {"Bucket": self._name, "Key": self._prefix + path}
        try:
            try:
                self._client.put_object(
                    **object_id, Body=content, Metadata={_DIGEST: digest}, IfNoneMatch="*"
                )
            except exceptions.ClientError as error:
                if _get_status(error) != 412:
                    raise
                metadata = self._client.head_object(**object_id)["Metadata"]
                return (_DIGEST, digest) in ((key.lower(), each) for key, each in metadata.items())
            return True
        except exceptions.ClientError as error:
            code = str(error.response.get("Error", {}).get("Code"))
            error_type, hint = _classify_response(_get_status(error) or 0, code)
            problem = f"{_get_status(error)} {code}"  # its message may repeat what was signed
        except exceptions.BotoCoreError as error:
            error_type, hint = _classify_client_failure(error)
            problem = type(error).__name__
        raise error_type(f"cannot write {self.url}/{path} ({problem}): {hint}")


def _classify_response(status: int, code: str) -> tuple[type[StreamsError], str]:
    """Return the error to raise for an S3 error response, and its cause or remedy."""
    kms_code = code.removeprefix("KMS.").removesuffix("Exception")
    if status == 501 or code == "NotImplemented":
        return ConfigError, "the server must support uploads with If-None-Match and checksums"
    if status == 507 or "QuotaExceeded" in code:
        return UnavailableError, "the server is out of storage, or the bucket's quota is reached"
    if "Throttl" in code or code == "SlowDown" or status == 429:
        return UnavailableError, "S3 or KMS is throttling requests"
    is_retriable = code in _RETRIABLE_CODES or kms_code in _RETRIABLE_KMS_CODES
    if is_retriable or status in _RETRIABLE_STATUSES or status >= 500:
        return UnavailableError, "the server is temporarily unavailable"
    if code.startswith("KMS."):
        return AccessError, "check that the bucket's KMS key is enabled, and that you may use it"
    if code == "RequestTimeTooSkewed":
        return ConfigError, "this machine's clock differs from the server's"
    if status in (401, 403, 404) or code in _CREDENTIAL_CODES:
        return AccessError, _ACCESS_HINT
    return ConfigError, "the server rejects the request: check the bucket, region and endpoint_url"


def _classify_client_failure(error: Exception) -> tuple[type[StreamsError], str]:
    from botocore import exceptions

    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return UnavailableError, "the server is unreachable"
    if isinstance(error, exceptions.CredentialRetrievalError):
        return UnavailableError, "the credential provider is unavailable"
    if isinstance(error, exceptions.ParamValidationError):
        return ConfigError, "the bucket name or prefix is invalid"
    return AccessError, _ACCESS_HINT


def _get_status(error: Any) -> int | None:
    status: int | None = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status
