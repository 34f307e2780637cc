"""Each S3 error response is retried, or stops the app with its own cause."""

import io
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from pystreams.errors import AccessError, ConfigError, UnavailableError
from pystreams.sinks.parquet.s3 import S3FileSystem


class ErrorHandler(BaseHTTPRequestHandler):
    """Answers an upload to /bucket/STATUS/CODE with that error."""

    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        *_, status, code = self.path.split("/")
        body = f"<Error><Code>{code}</Code><Message>secret</Message></Error>".encode()
        self.send_response(int(status))
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def file_system():
    with HTTPServer(("127.0.0.1", 0), ErrorHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "endpoint_url": f"http://127.0.0.1:{server.server_port}",
            "region_name": "us-east-1",
            "aws_access_key_id": "key",
            "aws_secret_access_key": "secret",
        }
        yield S3FileSystem("bucket", "", settings)
        server.shutdown()


@pytest.mark.parametrize(
    ("response", "error_type", "cause"),
    [
        ("507/XMinioStorageFull", UnavailableError, "out of storage"),
        ("400/XMinioAdminBucketQuotaExceeded", UnavailableError, "quota"),
        ("400/KMS.ThrottlingException", UnavailableError, "throttling"),
        ("400/ThrottlingException", UnavailableError, "throttling"),
        ("503/SlowDown", UnavailableError, "throttling"),
        ("400/KMS.KeyUnavailableException", UnavailableError, "temporarily"),
        ("520/Unknown", UnavailableError, "temporarily"),
        ("501/NotImplemented", ConfigError, "If-None-Match"),
        ("403/RequestTimeTooSkewed", ConfigError, "clock"),
        ("400/InvalidBucketName", ConfigError, "rejects the request"),
        ("400/KMS.DisabledException", AccessError, "KMS key"),
        ("403/AccessDenied", AccessError, "credentials"),
    ],
)
def test_an_error_response_names_its_cause(file_system, response, error_type, cause):
    with pytest.raises(error_type, match=cause) as caught:
        file_system.publish(response, io.BytesIO(b"content"), "digest")
    assert ("credentials" in str(caught.value)) == (cause == "credentials")
    assert "secret" not in str(caught.value)
