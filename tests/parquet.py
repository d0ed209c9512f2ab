"""Parquet files as the Hub stores them, and a Hub on the loopback address that serves them."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow
import pyarrow.parquet

COMMIT = "c0ffee" * 6 + "abcd"
CARD = """---
configs:
- config_name: default
  data_files:
  - {split: train, path: data/train-*}
  - {split: validation, path: data/validation-*}
  - {split: test, path: data/test-*}
---
"""


def write_parquet(path, **columns):
    """A column of paths becomes a column of `{bytes, path}`, marked as images as the Hub marks them."""
    images = [name for name, cells in columns.items() if hasattr(cells[0], "read_bytes")]
    for name in images:
        columns[name] = [{"bytes": file.read_bytes(), "path": file.name} for file in columns[name]]
    features = {name: {"_type": "Image"} for name in images}
    table = pyarrow.table(columns).replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, path)


def write_coralscapes_parquet(folders, snapshot):
    """One shard a frame, in reverse order."""
    for split, name in [("train", "train"), ("val", "validation"), ("test", "test")]:
        images, masks = (sorted((folders / kind / split).rglob("*.png"))[::-1] for kind in ("leftImg8bit", "gtFine"))
        for number, (image, mask) in enumerate(zip(images, masks, strict=True)):
            shard = snapshot / "data" / f"{name}-{number:05}-of-{len(images):05}.parquet"
            write_parquet(shard, image=[image], label=[mask])
    (snapshot / "README.md").write_text(CARD)
    return snapshot


class _Hub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _send(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _entry(self, path):
        name = path.relative_to(self.server.root).as_posix()
        return {
            "type": "directory" if path.is_dir() else "file",
            "path": name,
            "oid": COMMIT,
            "size": path.stat().st_size,
        }

    def do_GET(self):
        url, root = urlsplit(self.path), self.server.root
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = unquote(url.path).removeprefix("/api").strip("/").split("/")
        action, revision, *rest = [*parts[3:], "main"] if len(parts) == 4 else parts[3:] or ["revision", "main"]
        target = root.joinpath(*rest)
        if "/".join(parts[1:3]) != self.server.name:
            return self._send({}, 404, X_Error_Code="RepoNotFound")
        if revision not in ("main", COMMIT):
            return self._send({}, 404, X_Error_Code="RevisionNotFound")
        if not target.exists():
            return self._send({}, 404, X_Error_Code="EntryNotFound")
        if action == "revision":
            return self._send({"id": self.server.name, "sha": COMMIT})
        if action in ("tree", "paths-info"):
            deep = action == "paths-info" or "recursive=true" in url.query.lower()
            return self._send([self._entry(path) for path in sorted(target.rglob("*") if deep else target.iterdir())])
        if "/".join(rest) in self.server.withheld:
            return self._send({}, 403)
        if self.command == "GET":
            self.server.downloads.append("/".join(rest))
        return self._send(target.read_bytes(), ETag=f'"{hashlib.sha256(target.read_bytes()).hexdigest()}"')

    do_HEAD = do_POST = do_GET


@contextmanager
def local_hub(name, root):
    """Yield a server, whose `url` is for HF_ENDPOINT and whose `downloads` are the files that it sent.

    It lists the files in `withheld`, but refuses to send them.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.name, server.root, server.downloads = name, root, []
        server.withheld = set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def hub_in_this_process(name, root, cache, monkeypatch):
    """`local_hub`, with this process's clients pointed at it. They read HF_ENDPOINT only when they are imported."""
    with local_hub(name, root) as hub:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub.url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
        files = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", hub.url)
        monkeypatch.setattr("datasets.config.HF_ENDPOINT", hub.url)
        yield hub


def disconnect(hub):
    hub.shutdown()
    hub.server_close()
