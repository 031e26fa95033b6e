"""An OpenAI-compatible chat server on loopback, whose answers and faults a test decides."""

import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from tests.servers import LoopbackServer


@dataclass
class Response:
    status: int | None  # None hangs up without a word
    body: object = ""
    headers: dict = field(default_factory=dict)


def completion(text, finish_reason="stop", **message):
    choice = {"message": {"content": text, **message}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": 400, "completion_tokens": 50}
    return Response(200, {"choices": [choice], "usage": usage})


def failure(status, message, code=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Response(status, {"error": {"message": message, "code": code}}, headers)


def page_in(message):
    return re.search(r"^<(page-\w+)>\n(.*)\n</\1>$", message, re.S | re.M)[2]


class ChatServer(LoopbackServer):
    """`answer(page)` gives a reply's text, or a `Response`."""

    def __init__(self, answer):
        super().__init__(_Handler)
        self.answer = answer
        self.pages, self.headers, self.bodies = [], [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def handle_error(self, request, client_address):
        """Clients that were killed or timed out leave broken pipes, which are expected."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        page = page_in(request["messages"][-1]["content"])
        self.server.pages.append(page)
        self.server.headers.append(self.headers)
        self.server.bodies.append(request)
        response = self.server.answer(page)
        response = completion(response) if isinstance(response, str) else response
        if response.status is None:
            return
        is_text = isinstance(response.body, str)
        data = (response.body if is_text else json.dumps(response.body)).encode()
        self.send_response(response.status)
        kind = "text/html" if is_text else "application/json"
        for name, value in {"Content-Type": kind, **response.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
