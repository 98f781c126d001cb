"""Reads a folder through a small mock of Google Cloud Storage or of the Hugging Face Hub.

Run it in a network of its own, as `cloud_mocks.py FOLDER URL`, with the URL's bucket or repository
standing for the folder. It prints what it read, and what a read gives once the files have changed.
"""

import json
import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

TOKEN, PAGE = "hf_mock", 2
folder, url = Path(sys.argv[1]), sys.argv[2]
FILES = {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}
version = "1" * 40


def under(prefix):
    """Returns the files and the folders that are directly under a prefix."""
    rests = (name.removeprefix(prefix) for name in FILES if name.startswith(prefix))
    return sorted({prefix + "".join(rest.partition("/")[:2]) for rest in rests})


class Mock(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = urlsplit(self.path)
        path, query = unquote(parts.path), dict(parse_qsl(parts.query))
        (self.gcs if url.startswith("gs:") else self.hub)(path, query)

    def gcs(self, path, query):
        def described(name):
            return {"name": name, "bucket": "b", "size": len(FILES[name]), "generation": version}

        if not (name := path.partition("/o/")[2]):
            names, at = under(query.get("prefix", "")), int(query.get("pageToken", 0))
            page = {"kind": "storage#objects"}
            page |= {"nextPageToken": str(at + PAGE)} if names[at + PAGE :] else {}
            page["items"] = [described(n) for n in names[at : at + PAGE] if n in FILES]
            self.send(200, page | {"prefixes": [n for n in names[at:][:PAGE] if n not in FILES]})
        elif name not in FILES or query.get("ifGenerationMatch", version) != version:
            self.send(412 if name in FILES else 404, {})
        elif query.get("alt") == "media":
            self.send_range(FILES[name])
        else:
            self.send(200, described(name))

    def hub(self, path, query):
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.send(401, {})
        elif found := re.fullmatch(r"/datasets/a/b/resolve/(\w+)/(.+)", path):
            self.send_range(FILES[found[2]] if found[1] == "1" * 40 else FILES[found[2]][::-1])
        elif found := re.fullmatch(r"/api/datasets/a/b/tree/main/?(.*)", path):
            names, at = under(found[1] and f"{found[1]}/"), int(query.get("at", 0))
            page = [
                {"type": "file" if n in FILES else "directory", "path": n.rstrip("/"), "oid": "0"}
                | {"size": len(FILES.get(n, ""))}
                for n in names[at : at + PAGE]
            ]
            more = {"Link": f'<{endpoint}{path}?at={at + PAGE}>; rel="next"'}
            self.send(200, page, more if names[at + PAGE :] else {})
        else:
            self.send(200 if "/datasets/a/b" in path else 404, {"id": "a/b", "sha": version})

    def send_range(self, data):
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        self.send(
            206, data[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
        )

    def send(self, status, body, headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Mock)
threading.Thread(target=server.serve_forever, daemon=True).start()
endpoint = f"http://127.0.0.1:{server.server_port}"
kept = {name: os.environ[name] for name in ("FEEDBENCH_HOME", "PATH")}
os.environ.clear()
os.environ.update(kept, HOME=kept["FEEDBENCH_HOME"], HF_ENDPOINT=endpoint, HF_TOKEN=TOKEN)
os.environ.update(STORAGE_EMULATOR_HOST=endpoint, FSSPEC_GS_TOKEN="anon", HF_HUB_DISABLE_XET="1")
# Or gcsfs might ask a metadata server about this host, or Google about the bucket's kind.
os.environ.update(DO_NOT_TRACK="1", NO_GCE_CHECK="true", GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false")

if __name__ == "__main__":
    import fsspec.config
    import numpy as np

    from feedbench.data import formats, states
    from feedbench.errors import FeedbenchError

    def digest():
        try:
            return states.digest(source.fetch(np.arange(len(source))))
        except FeedbenchError as error:
            return str(error)

    assert fsspec.config.conf["gs"] == {"token": "anon"}
    source = formats.read(url)
    read = {"labels": source.labels.tolist(), "images": digest()}
    version = "2" * 40
    print(json.dumps(read | {"later": digest()}))
