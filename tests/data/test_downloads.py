"""Every request here goes to a server that the test runs on the loopback address."""

import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from segharness.data import loveda
from segharness.data.downloads import fetch_archive
from segharness.errors import UserError
from tests.helpers import evaluate, save


@pytest.fixture
def server(monkeypatch):
    """Serves `content`. `cuts` says how many bytes each answer sends before it hangs up."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    state = SimpleNamespace(content=b"", cuts=[], ranges=True, asked=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append((self.path, self.headers["Range"]))
            start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and state.ranges else 0
            if start >= len(state.content):
                return self.send_error(416 if state.content else 404)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(state.content) - start))
            self.end_headers()
            self.wfile.write(state.content[start:][: state.cuts.pop(0) if state.cuts else None])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{http.server_port}"
        yield state
        http.shutdown()


def offer(server, files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    server.content = packed.getvalue()
    return hashlib.md5(server.content).hexdigest()


def test_without_a_root_only_the_asked_split_is_downloaded_and_only_once(server, tmp_path, monkeypatch):
    mask = save(tmp_path / "saved/2522.png", [1, 2, 7]).read_bytes()
    monkeypatch.setitem(loveda.ARCHIVES, "val", ("Val", offer(server, {"Val/Rural/masks_png/2522.png": mask})))
    monkeypatch.setattr(loveda, "ZENODO", server.url)
    monkeypatch.setenv("SEGHARNESS_CACHE", str(tmp_path / "cache"))
    for name in ("first", "second"):
        overrides = ["dataset=loveda", "model=predictions", f"model.path={tmp_path / 'saved'}", "num_workers=0"]
        assert evaluate(tmp_path / name, *overrides)["metrics"]["miou"] == 1
    assert server.asked == [("/Val.zip", None)]


def test_a_broken_download_goes_on_where_it_stopped(server, tmp_path):
    md5 = offer(server, {"a.txt": "a" * 500})
    server.cuts = [100, 50, 0]
    with pytest.raises(UserError, match="resume the download"):
        fetch_archive(server.url, md5, tmp_path / "Val")
    assert not (tmp_path / "Val").exists()
    assert (fetch_archive(server.url, md5, tmp_path / "Val") / "a.txt").read_text() == "a" * 500
    assert [asked for _, asked in server.asked] == [None, "bytes=100-", "bytes=150-", "bytes=150-"]


@pytest.mark.parametrize(("ranges", "have"), [(False, 100), (True, None)])
def test_a_server_without_ranges_and_a_whole_leftover_both_work(server, tmp_path, ranges, have):
    md5, server.ranges = offer(server, {"a.txt": "a" * 500}), ranges
    (tmp_path / "Val.zip.part").write_bytes(server.content[:have])
    assert (fetch_archive(server.url, md5, tmp_path / "Val") / "a.txt").read_text() == "a" * 500


def test_a_wrong_checksum_deletes_the_download(server, tmp_path):
    offer(server, {"a.txt": "a"})
    with pytest.raises(UserError, match="MD5"):
        fetch_archive(server.url, "0" * 32, tmp_path / "Val")
    assert list(tmp_path.glob("Val*")) == []


def test_an_archive_cannot_write_outside_its_folder(server, tmp_path):
    md5 = offer(server, {"a.txt": "a", "../outside.txt": "b"})
    with pytest.raises(UserError, match="points outside"):
        fetch_archive(server.url, md5, tmp_path / "cache/Val")
    assert list(tmp_path.rglob("*.txt")) == []


def test_a_missing_archive_points_to_a_local_copy(server, tmp_path):
    with pytest.raises(UserError, match=r"(?s)404.*dataset\.root"):
        fetch_archive(server.url, "0" * 32, tmp_path / "Val")
