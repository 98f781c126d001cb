"""Downloads, always from a server that the test runs on this host."""

import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import rich.progress
from paths import ROOT
from typer.testing import CliRunner

from feedbench.cli import app
from feedbench.commands.data.get import cards, download
from feedbench.errors import FeedbenchError

FILES = {"a.bin": b"first" * 100, "b c.bin": bytes(range(256)) * 600}


class Mirrors(BaseHTTPRequestHandler):
    """The folder in an address says what goes wrong with the second file."""

    def do_GET(self):
        self.server.asked.append(self.path)
        _, folder, name = self.path.replace("%20", " ").split("/")
        body, fault = FILES[name], folder if name != "a.bin" else ""
        if folder == "absent":
            return self.send_error(404)
        if fault == "silent":
            return self.rfile.read(1)
        body = {"altered": body[::-1], "oversized": body + b"more"}.get(fault, body)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        if fault == "labelled-gzip":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(body[:1000] if fault == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Mirrors) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def card(server, tmp_path):
    def write(*folders, port=server.server_port):
        mirrors = [f"http://127.0.0.1:{port}/{folder}" for folder in folders]
        lines = [f"name = '{tmp_path.name}'", "licence = 'CC0'", f"mirrors = {mirrors}"]
        for name, body in FILES.items():
            lines += ["[[files]]", f"name = '{name}'", f"bytes = {len(body)}"]
            lines.append(f"sha256 = '{hashlib.sha256(body).hexdigest()}'")
        (path := tmp_path / "card.toml").write_text("\n".join(lines))
        return path

    return write


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def get(card, *arguments):
    return download.get(cards.load(card), *arguments)


def run(*arguments):
    return CliRunner().invoke(app, ["data", "get", *map(str, arguments)])


def test_files_appear_together_and_are_not_fetched_again(card, server, tmp_path):
    folder, seen = tmp_path / "new" / "set", []
    get(card("good"), folder, lambda *state: seen.append((*state, folder.exists())))
    assert contents(folder) == FILES and not any(exists for *_, exists in seen)
    assert (seen[0], seen[-1]) == (("a.bin", 0, 500, False), ("b c.bin", 153_600, 153_600, False))
    assert get(card("good"), folder) == folder and len(server.asked) == 2


def test_only_a_damaged_file_in_the_home_is_fetched_again(card, server, home):
    folder = get(card("good"))
    (folder / "a.bin").write_bytes(bytes(500))
    assert contents(get(card("good"))) == FILES and folder.is_relative_to(home)
    assert server.asked[2:] == ["/good/a.bin"]


def test_a_users_file_is_never_replaced(card, server, tmp_path):
    (tmp_path / "a.bin").write_text("mine")
    with pytest.raises(FeedbenchError, match=r"a\.bin exists"):
        get(card("good"), tmp_path)
    assert ((tmp_path / "a.bin").read_text(), server.asked) == ("mine", [])


def test_the_next_mirror_is_tried_and_then_preferred(card, server):
    assert contents(get(card("absent", "cut", "good"))) == FILES
    assert [path.split("/")[1] for path in server.asked[:3]] == ["absent", "cut", "cut"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("absent", "answered 404"),
        ("altered", "its checksum is"),
        ("cut", "broke off after 1,000 of 153,600 bytes"),
        ("oversized", "more than the card's 153,600 bytes"),
        ("silent", "timed out"),
    ],
)
def test_a_failed_download_says_why_and_keeps_nothing(fault, message, card, tmp_path, monkeypatch):
    if fault == "silent":
        monkeypatch.setattr(download, "TIMEOUT_S", 0.2)
    ran = run(path := card(fault), "--directory", tmp_path / "set")
    assert ran.exit_code == 2 and message in ran.output
    assert list(tmp_path.iterdir()) == [path]


def test_files_are_stored_as_they_were_sent_and_with_the_usual_mode(card):
    folder = get(path := card("labelled-gzip"))
    assert contents(folder) == FILES
    assert (folder / "a.bin").stat().st_mode == path.stat().st_mode


def test_a_mirror_that_cannot_be_reached_is_named(card):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(
            FeedbenchError, match=r"/good/a\.bin: it cannot be reached \(Connection"
        ):
            get(card("good", port=unheard.getsockname()[1]))


def test_an_interrupt_keeps_nothing(card, tmp_path, monkeypatch):
    def interrupted(bars, task, completed):
        if completed > len(FILES["a.bin"]):  # part of the second file has come
            raise KeyboardInterrupt

    monkeypatch.setattr(rich.progress.Progress, "update", interrupted)
    ran = run(path := card("good"), "--directory", tmp_path)
    assert ran.exit_code == 130 and "Interrupted" in ran.output
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_that_cannot_be_made_is_named(card):
    with pytest.raises(FeedbenchError, match=r"Cannot write .* --directory"):
        get(path := card("good"), path / "set")


def test_the_command_says_what_to_run_next(card, tmp_path):
    ran = run(card("good"), "--directory", tmp_path / "my set")
    assert ran.exit_code == 0 and "Downloading b c.bin (154 kB)" in ran.output
    assert f"Licence: CC0\nNext: feedbench compare --data '{tmp_path}/my set'" in ran.output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a.bin", "../a.bin", r"files\[0\].name"),
        ("a.bin", "b c.bin", "same name"),
        ("http://", "file://", "mirrors"),
        ("sha256", "md5", "md5"),
        ("[[files]]", "[[", "line 4"),
    ],
)
def test_a_bad_card_is_explained(old, new, message, card):
    path = card("good")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(FeedbenchError, match=f"not a dataset's card: .*{message}"):
        cards.load(path)


def test_every_card_is_in_the_package_with_its_credit():
    names = [file.stem for file in (ROOT / "datasets").glob("*.toml")]
    assert "mnist" in names
    for name in names:
        assert (card := cards.load(name)).name == name and card.licence and card.credit
    with pytest.raises(FeedbenchError, match="Did you mean 'mnist'"):
        cards.load("minst")
