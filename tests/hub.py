"""A stand-in for the Hugging Face Hub on loopback, for the real client to talk to."""

import base64
import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee" * 6 + "abcd"
TOKEN = "hf_stand_in"


@contextmanager
def hub_serving(repositories, home, gated=()):
    """`repositories` maps ids to folders. Yields a client's environment, and the files fetched.

    A repository may be a dict from commits to folders, of which the last is its main branch.
    A repository that a client makes is a folder under `home`, with a `.private` file if it is so.
    """
    fetched = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            match = re.fullmatch(
                r"(?:/api)?(?:/models|/datasets)?/([^/]+/[^/]+)/?(\w*)/?(.*)", path
            )
            if not match or match[1] not in repositories:
                return self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
            history = repositories[match[1]]
            history = history if isinstance(history, dict) else {COMMIT: history}
            asked = match[3].partition("/")[0]
            commit = [*history][-1] if asked in ("", "main") else asked
            if commit not in history:
                return self.reply(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
            folder = history[commit]
            files = {
                file.relative_to(folder).as_posix(): file.read_bytes()
                for file in folder.rglob("*")
                if file.is_file() and file.name != ".private"
            }
            hashes = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
            if match[2] == "resolve" and match[1] in gated:
                return self.reply(401, b"{}", {"X-Error-Code": "GatedRepo"})
            if match[2] == "resolve":
                name = match[3].partition("/")[2]
                if name not in files:
                    return self.reply(404, b"{}", {"X-Error-Code": "EntryNotFound"})
                if self.command == "GET":
                    fetched.append(name)
                return self.reply(200, files[name], {"X-Repo-Commit": commit, "ETag": hashes[name]})
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": hashes[name]}
                for name, data in files.items()
            ]
            info = {"id": match[1], "sha": commit, "siblings": [{"rfilename": f} for f in files]}
            info["private"] = (folder / ".private").exists()
            return self.reply(200, json.dumps(tree if match[2] == "tree" else info).encode(), {})

        do_HEAD = do_GET  # noqa: N815

        def do_POST(self):
            body, path = (
                self.rfile.read(int(self.headers["Content-Length"])),
                urlsplit(self.path).path,
            )
            if self.headers.get("Authorization") != f"Bearer {TOKEN}":
                return self.reply(401, b'{"error": "Invalid credentials"}', {})
            if path == "/api/validate-yaml":
                return self.reply(200, b"{}", {})
            if path == "/api/repos/create":
                return self.create(json.loads(body))
            _, _, _, user, name, action, *_ = path.split("/")
            if action == "preupload":
                plain = {"uploadMode": "regular", "shouldIgnore": False}
                files = [file | plain for file in json.loads(body)["files"]]
                return self.reply(200, json.dumps({"files": files}).encode(), {})
            return self.commit(f"{user}/{name}", map(json.loads, body.splitlines()))

        def create(self, asked):
            name = f"{asked['organization']}/{asked['name']}"
            kind = "datasets/" * (asked.get("type") == "dataset")
            address = json.dumps({"url": f"{environment['HF_ENDPOINT']}/{kind}{name}"}).encode()
            if name in repositories:
                return self.reply(409, address, {})
            (folder := repositories.setdefault(name, home / "made" / name)).mkdir(parents=True)
            if asked.get("private") or asked.get("visibility") == "private":
                (folder / ".private").touch()
            return self.reply(200, address, {})

        def commit(self, name, operations):
            for operation in (line for line in operations if line["key"] != "header"):
                file = repositories[name] / operation["value"]["path"]
                if operation["key"] == "deletedFile":
                    file.unlink()
                else:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(base64.b64decode(operation["value"]["content"]))
            address = f"{environment['HF_ENDPOINT']}/{name}/commit/{COMMIT}"
            return self.reply(
                200, json.dumps({"commitUrl": address, "commitOid": COMMIT}).encode(), {}
            )

        def reply(self, status, body, headers):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN": TOKEN,
            "NO_PROXY": "127.0.0.1",
        }
        try:
            yield environment, fetched
        finally:
            server.shutdown()


@contextmanager
def hub_in_process(repositories, home, gated=()):
    """As `hub_serving`, with this process as the client. Yields the files fetched."""
    from huggingface_hub import constants, hf_api

    with hub_serving(repositories, home, gated) as (environment, fetched):
        endpoint = environment["HF_ENDPOINT"]
        # The library reads these from the environment once, when it is imported.
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_CACHE": environment["HF_HUB_CACHE"],
        }
        with (
            patch.dict(os.environ, environment),
            patch.multiple(constants, **settings),
            patch.object(hf_api.api, "endpoint", endpoint),
        ):
            yield fetched
