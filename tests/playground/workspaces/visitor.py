"""A browser's part in the workspace routes, without the browser."""

import http.client
import io
import json
import secrets
import zipfile
from contextlib import closing

from tests.playground.stack import PATIENCE

COOKIE = "hotloop_guest"
CSRF = "x" * 32


def zipped(files, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


class Visitor:
    def __init__(self, stack, token=None):
        self.stack = stack
        self.token = token or secrets.token_hex(32)
        self.headers = {
            "Cookie": f"{COOKIE}={self.token}; csrftoken={CSRF}",
            "X-CSRFToken": CSRF,
        }

    def send(self, method, path, body=None, headers=None):
        """The status, and the answer: parsed if it is JSON."""
        body = json.dumps(body) if isinstance(body, dict) else body
        with closing(http.client.HTTPConnection(self.stack.address, timeout=PATIENCE)) as line:
            line.request(method, f"/workspaces/{path}", body, self.headers | (headers or {}))
            response = line.getresponse()
            content = response.read()
        is_json = response.headers["Content-Type"] == "application/json"
        return response.status, json.loads(content) if is_json else content

    def call(self, method, path, body=None, headers=None):
        status, answer = self.send(method, path, body, headers)
        assert status == 200, answer
        return answer

    def refusal(self, method, path, body=None, headers=None):
        status, answer = self.send(method, path, body, headers)
        assert 400 <= status < 500, answer
        return answer

    def send_zip(self, content):
        return self.send("POST", "import", content, {"Content-Type": "application/zip"})[1]

    def workspace(self, files):
        """The id of a new workspace of these files."""
        return self.send_zip(zipped(files))["workspace"]["id"]

    def route(self, workspace, path):
        [file] = [f for f in self.call("GET", f"{workspace}/")["files"] if f["path"] == path]
        return f"{workspace}/files/{file['id']}"

    def read(self, workspace, path):
        return self.call("GET", self.route(workspace, path))["text"]

    def write(self, workspace, path, text):
        route = self.route(workspace, path)
        self.call("PUT", route, {"text": text, "version": self.call("GET", route)["version"]})

    def exported(self, workspace):
        return unzipped(self.call("GET", f"{workspace}/zip"))

    def socket(self, path="/ws/v1/"):
        return self.stack.client(path, additional_headers=self.headers)

    def execute(self, workspace, **job):
        """What the program printed, and the last frame."""
        with self.socket(f"/ws/workspaces/{workspace}/execute") as client:
            client.send(job)
            output = ""
            while (frame := json.loads(client.socket.recv(PATIENCE)))["type"] == "output":
                output += frame["text"]
        return output, frame
