"""The page's own HTTP requests, made as a browser would make them."""

import http.client
import json
import secrets
from contextlib import closing

from tests.playground.stack import PATIENCE, Response

COOKIE = "hotloop_guest"  # browsers keep it, so its name may never change


class Guest:
    """The same person at whichever server of an installation."""

    def __init__(self, token=None):
        self._csrf = secrets.token_hex(16)
        self.headers = {
            "Cookie": f"{COOKIE}={token or secrets.token_hex(32)}; csrftoken={self._csrf}"
        }

    def ask(self, stack, method, path, /, **body):
        return self.send(
            stack, method, path, json.dumps(body) if body else None, "application/json"
        )

    def send(self, stack, method, path, body, kind):
        headers = self.headers | {"X-CSRFToken": self._csrf, "Content-Type": kind}
        with closing(http.client.HTTPConnection(stack.address, timeout=PATIENCE)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
            return Response(response.status, response.headers, text)

    def new_file(self, stack, text):
        """Its route, in a new workspace."""
        route = f"/workspaces/{self.ask(stack, 'POST', '/workspaces/', name='Mine').json()['id']}"
        [file] = self.ask(stack, "POST", f"{route}/files", path="a.py", text=text).json()["files"]
        return f"{route}/files/{file['id']}"

    def read(self, stack, route):
        return self.ask(stack, "GET", route).json()["text"]

    def client(self, stack):
        return stack.client(additional_headers=self.headers)
