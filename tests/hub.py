"""A read-only stand-in for the Hugging Face Hub on loopback, for the real client to talk to."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee" * 6 + "abcd"


@contextmanager
def hub_serving(repositories, home, gated=()):
    """`repositories` maps ids to folders. Yields a client's environment, and the files fetched."""
    fetched = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            match = re.fullmatch(
                r"(?:/api)?(?:/models|/datasets)?/([^/]+/[^/]+)/?(\w*)/?(.*)", path
            )
            if not match or match[1] not in repositories:
                return self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
            folder = repositories[match[1]]
            files = {
                file.relative_to(folder).as_posix(): file.read_bytes()
                for file in folder.rglob("[!.]*")
                if file.is_file()
            }
            hashes = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
            if match[2] == "resolve" and match[1] in gated:
                return self.reply(401, b"{}", {"X-Error-Code": "GatedRepo"})
            if match[2] == "resolve":
                name = match[3].partition("/")[2]
                if self.command == "GET":
                    fetched.append(name)
                return self.reply(200, files[name], {"X-Repo-Commit": COMMIT, "ETag": hashes[name]})
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": hashes[name]}
                for name, data in files.items()
            ]
            info = {"id": match[1], "sha": COMMIT, "siblings": [{"rfilename": f} for f in files]}
            return self.reply(200, json.dumps(tree if match[2] == "tree" else info).encode(), {})

        do_HEAD = do_GET  # noqa: N815

        def reply(self, status, body, headers):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "NO_PROXY": "127.0.0.1",
        }
        try:
            yield environment, fetched
        finally:
            server.shutdown()
