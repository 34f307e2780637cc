"""The registry's HTTP API over an InMemoryRegistry, for what Apicurio cannot show."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from pystreams import serdes
from pystreams.errors import ConfigError, SerializationError


class MockRegistry:
    """`script` holds replies to give first: a status, or "hang", "drip" or "drop"."""

    def __init__(self, tls=None):
        self.registry = serdes.InMemoryRegistry()
        self.guids = {}
        self.context_replies = {}  # by subject and schema id
        self.script = []
        self.requests = []
        self.authorization = None
        self.token_lifetime = 3600
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.mock = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, method, path, body):
        match method, *map(unquote, urlsplit(path).path.split("/")[1:]):
            case "GET", "schemas", "ids", id if reply := self._find_in_context(id, path):
                return 200, reply
            case "POST", "token":
                token = f"token-{len(self.requests)}"
                return 200, {"access_token": token, "expires_in": self.token_lifetime}
            case "POST", "subjects", subject, "versions":
                try:
                    return 200, {"id": self.registry.register(subject, _schema(body))}
                except ConfigError as error:
                    return 409, {"error_code": 409, "message": str(error)}
            case "POST", "subjects", subject:
                return _version(self.registry.lookup(subject, _schema(body)))
            case "GET", "subjects", subject, "versions", which:
                number = None if which == "latest" else int(which)
                return _version(self.registry.version(subject, number))
            case "GET", "subjects", subject, "versions":
                latest = self.registry.version(subject)
                return (200, list(range(1, latest.version + 1))) if latest else _version(None)
            case "GET", "schemas", "ids" | "guids", id:
                try:
                    return 200, _json(self.registry.schema(self.guids.get(id) or int(id)))
                except SerializationError, ValueError:
                    return 404, {"error_code": 40403, "message": "Schema not found"}
        return 404, {"error_code": 404, "message": "Not Found"}

    def _find_in_context(self, schema_id, path):
        (subject,) = parse_qs(urlsplit(path).query).get("subject", [None])
        return self.context_replies.get((subject, int(schema_id)))


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        mock = self.server.mock
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        mock.requests.append((self.command, self.path, self.headers, body))
        status, reply = mock.script.pop(0) if mock.script else None, {"message": "scripted"}
        if status == "hang":
            mock.closing.wait(30)
        if status == "drip":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            while not mock.closing.wait(0.02):
                self.wfile.write(b" ")
        if isinstance(status, str):
            return
        if mock.authorization not in (None, self.headers.get("Authorization")):
            status = 401
        if status is None:
            status, reply = mock.answer(self.command, self.path, body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = handle_any

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # the client gave up, as some tests want it to
            return

    def log_message(self, *_):
        pass


def _schema(body):
    sent = json.loads(body)
    references = tuple(serdes.Reference(**each) for each in sent.get("references", ()))
    return serdes.Schema(sent["schema"], sent.get("schemaType", "AVRO"), references)


def _json(schema):
    references = [each._asdict() for each in schema.references]
    reply = {"schema": schema.text, "schemaType": schema.type, "references": references}
    if schema.rules:
        reply["ruleSet"] = {"domainRules": [rule._asdict() for rule in schema.rules]}
    return reply


def _version(found):
    if found is None:
        return 404, {"error_code": 40401, "message": "Subject not found"}
    return 200, {"id": found.id, "version": found.version, **_json(found.schema)}
