"""An HTTP reverse proxy on loopback that serves one upstream under a path prefix."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@contextmanager
def run_reverse_proxy(upstream_url, prefix):
    """Yield the proxy's URL for the upstream's root. Like nginx, it answers 502 in HTML."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            headers = {**self.headers, "X-Forwarded-For": self.client_address[0]}
            url = upstream_url + self.path.removeprefix(prefix)
            try:
                response = upstream.request(self.command, url, headers=headers)
            except httpx.HTTPError:
                return self.send_error(502)
            self.send_response_only(response.status_code)
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with (
        httpx.Client(trust_env=False, timeout=30) as upstream,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}/"
        finally:
            server.shutdown()
