"""A real S3 server on loopback, MinIO, behind a proxy that delays, counts and spoils requests.

    with object_store.running() as store:
        url = store.upload(folder, "photos")    # s3://data/photos
        store.set(delay_ms=20)
        ...
        store.counts()["most_in_flight"]

A test that needs it takes the fixture `s3`, and is deselected where there is no MinIO.
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from unittest import mock

BUCKET, PUBLIC_BUCKET = "data", "public"
MINIO = shutil.which("minio", path=f"{sys.prefix}/minio/bin") or shutil.which("minio")


class ObjectStore:
    def __init__(self, client, proxy):
        self.client, self._proxy = client, proxy  # the client goes round the proxy
        self.endpoint = f"http://127.0.0.1:{int(proxy.stdout.readline())}"

    def upload(self, path, key, bucket=BUCKET):
        """Copies a file to a key, or a folder's files to under it, and returns the URL."""
        path = Path(path)
        files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]

        def put(file):
            name = key if file == path else f"{key}/{file.relative_to(path)}"
            self.client.put_object(Bucket=bucket, Key=name, Body=file.read_bytes())

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(put, files))
        return f"s3://{bucket}/{key}"

    def set(self, delay_ms=0, bytes_per_s=None, faults=(), matching="", page=None):
        """Replaces all of the proxy's settings, and puts its counts back to 0.

        The next requests whose headers have the pattern `matching` each meet one of the `faults`:
        slow-down, too-many, expired, drop, cut, or None. Requests that are not signed can also meet
        ignore-range and ignore-if-match, and have their listings cut into a `page` of so many keys.
        """
        link = {"delay_ms": delay_ms, "bytes_per_s": bytes_per_s, "page": page}
        self._tell(link | {"faults": list(faults), "matching": matching})

    def counts(self):
        """Returns the `requests`, the `bytes` of bodies and the `most_in_flight`, since `set`."""
        return self._tell({})

    def _tell(self, settings):
        print(json.dumps(settings), file=self._proxy.stdin, flush=True)
        return json.loads(self._proxy.stdout.readline())


@contextmanager
def running(folder=None):
    """Starts the server and its proxy, and points this process and its children at the proxy.

    The objects are kept in `folder`, or else in a temporary one.
    """
    import botocore.session

    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        user, password, port = "minio-root", secrets.token_hex(16), _free_port()
        settings = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": scratch}
        settings |= {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password}
        settings |= {"MINIO_API_REQUESTS_MAX": "1024", "MINIO_API_ODIRECT": "off", "CI": "true"}
        serve = [MINIO, "server", "--quiet", "--address", f"127.0.0.1:{port}"]
        serve = ["setpriv", "--pdeathsig", "KILL", *serve, folder or f"{scratch}/objects"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        server = stack.enter_context(subprocess.Popen(serve, env=settings, **quiet))
        stack.callback(server.kill)
        relay = [sys.executable, "-I", Path(__file__).with_name("delaying_proxy.py"), str(port)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        proxy = stack.enter_context(subprocess.Popen(relay, **pipes))
        stack.callback(proxy.kill)
        stack.enter_context(_environment(scratch, user, password))
        direct = f"http://127.0.0.1:{port}"
        client = botocore.session.Session().create_client("s3", endpoint_url=direct)
        store = ObjectStore(client, proxy)
        os.environ["AWS_ENDPOINT_URL"] = store.endpoint
        _await(server, port)
        _make_buckets(client)
        yield store


@contextmanager
def _environment(scratch, user, password):
    """Leaves the libraries no credentials but these, and nowhere else to look for any."""
    ours = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": user,
        "AWS_SECRET_ACCESS_KEY": password,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": f"{scratch}/config",
        "AWS_SHARED_CREDENTIALS_FILE": f"{scratch}/credentials",
        "BOTO_CONFIG": f"{scratch}/boto",
        "NO_PROXY": "127.0.0.1",
    }
    rest = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "FSSPEC_"))}
    with mock.patch.dict(os.environ, rest | ours, clear=True):
        yield


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


def _await(server, port):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        connection = HTTPConnection("127.0.0.1", port, timeout=5)
        try:
            connection.request("GET", "/minio/health/cluster")
            if connection.getresponse().status == 200:
                return
        except OSError:
            pass
        finally:
            connection.close()
        time.sleep(0.05)
    raise RuntimeError("MinIO did not start.")


def _make_buckets(client):
    made = {each["Name"] for each in client.list_buckets()["Buckets"]}
    for bucket in {BUCKET, PUBLIC_BUCKET} - made:
        client.create_bucket(Bucket=bucket)
    anyone = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    anyone["Resource"] = [f"arn:aws:s3:::{PUBLIC_BUCKET}{end}" for end in ("", "/*")]
    policy = json.dumps({"Version": "2012-10-17", "Statement": [anyone]})
    client.put_bucket_policy(Bucket=PUBLIC_BUCKET, Policy=policy)
