"""Reaches each kind of object storage, with the credentials that its own library finds.

fsspec lists the objects. A read is a blocking request in the caller's thread, since fsspec's one
event loop copies each byte several times and cannot ask for a given version.
"""

import os
import threading
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple

from feedbench.data.storage import urls
from feedbench.errors import FeedbenchError
from feedbench.frameworks import Requirement

_CONNECTIONS, _SILENT_S, _RETRIES = 128, 20, 5
_PASSING = (408, 429, 500, 502, 503, 504)


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: Any  # with `read` and `close`


class Store:
    """A Store is one process's connections to web servers. Each subclass adds a service's ways."""

    needs: ClassVar = Requirement("aiohttp", ("aiohttp",), "'feedbench[https]'")
    credentials: ClassVar = "If the URL is signed, it may have expired"

    @cached_property
    def fs(self) -> Any:
        import aiohttp

        timeout = aiohttp.ClientTimeout(sock_connect=_SILENT_S, sock_read=_SILENT_S)
        return _filesystem("http", client_kwargs={"trust_env": True, "timeout": timeout})

    def version(self, info: Mapping[str, Any]) -> str:
        """Returns the version of an object that fsspec has described, or "" if it has none."""
        return str(info.get("ETag") or info.get("Last-Modified") or "")

    def get(self, url: str, version: str, span: str) -> Answer:
        """Asks for a range of one version. If the object has another, the status is 412."""
        answer = self._get(url, {"Range": span})
        # Not If-Match, which a weak ETag always fails and a simple server ignores.
        is_other = answer.status < 300 and version and self.version(answer.headers) != version
        return answer._replace(status=412) if is_other else answer

    def _get(self, url: str, headers: dict[str, str]) -> Answer:
        headers["Accept-Encoding"] = "identity"
        response = self._session.get(url, headers=headers, stream=True, timeout=_SILENT_S)
        return Answer(response.status_code, response.headers, response.raw)

    @cached_property
    def _session(self) -> Any:
        from requests import Session, adapters
        from urllib3 import Retry

        retry = Retry(
            _RETRIES,
            connect=2,
            backoff_factor=0.25,
            status_forcelist=_PASSING,
            raise_on_status=False,
        )
        session = Session()
        for scheme in ("http://", "https://"):
            session.mount(
                scheme, adapters.HTTPAdapter(pool_maxsize=_CONNECTIONS, max_retries=retry)
            )
        return session


class _S3(Store):
    needs = Requirement("s3fs", ("s3fs",), "'feedbench[s3]'")
    credentials = "Check AWS_PROFILE, AWS_ACCESS_KEY_ID or ~/.aws, and renew them if they expire"

    def __init__(self) -> None:
        import botocore.config
        import botocore.session
        import fsspec.config

        # What the user has set for s3fs holds for the reads too.
        own = self._settings = fsspec.config.conf.get("s3", {})
        session = _light(botocore.session.Session(profile=own.get("profile")))
        self._is_anonymous = own.get("anon") or not (own.get("key") or session.get_credentials())
        config = {"max_pool_connections": _CONNECTIONS, **own.get("config_kwargs", {})}
        if not session.get_config_variable("max_attempts"):  # three would not last a long run
            config.setdefault("retries", {"max_attempts": _RETRIES})
        config |= {"connect_timeout": _SILENT_S, "read_timeout": _SILENT_S}
        config |= {"signature_version": botocore.UNSIGNED} if self._is_anonymous else {}
        given = {
            "endpoint_url": own.get("endpoint_url"),
            "aws_access_key_id": own.get("key"),
            "aws_secret_access_key": own.get("secret"),
            "aws_session_token": own.get("token"),
        } | own.get("client_kwargs", {})
        self._client = session.create_client("s3", config=botocore.config.Config(**config), **given)

    @cached_property
    def fs(self) -> Any:
        from aiobotocore.session import AioSession

        session = _light(AioSession(profile=self._settings.get("profile")))
        return _filesystem("s3", anon=self._is_anonymous, session=session, use_listings_cache=False)

    def get(self, url: str, version: str, span: str) -> Answer:
        bucket, _, key = url.partition("://")[2].partition("/")
        payer = {"RequestPayer": "requester"} if self._settings.get("requester_pays") else {}
        got = self._client.get_object(Bucket=bucket, Key=key, Range=span, IfMatch=version, **payer)
        about = got["ResponseMetadata"]
        is_same = got["ETag"].strip('"') == version.strip('"')
        return Answer(
            about["HTTPStatusCode"] if is_same else 412, about["HTTPHeaders"], got["Body"]
        )


class _Gcs(Store):
    needs = Requirement("gcsfs", ("gcsfs",), "'feedbench[gcs]'")
    credentials = "Run `gcloud auth application-default login`, or renew the credentials"

    @cached_property
    def fs(self) -> Any:
        from gcsfs.core import GCSFileSystem  # the default class uses gRPC, which a fork breaks

        return GCSFileSystem(access="read_only", use_listings_cache=False, skip_instance_cache=True)

    def version(self, info: Mapping[str, Any]) -> str:
        return str(info["generation"])

    def get(self, url: str, version: str, span: str) -> Answer:
        self.fs.credentials.apply(headers := {"Range": span})
        return self._get(f"{self.fs.url(url)}&ifGenerationMatch={version}", headers)


class _Hub(Store):
    """An object's version is its repository's commit, which can be read after later ones."""

    needs = Requirement("huggingface_hub", ("huggingface_hub",), "'feedbench[hf]'")
    credentials = (
        "Run `hf auth login` or set HF_TOKEN, and accept the dataset's terms if it has any"
    )

    def __init__(self) -> None:
        from huggingface_hub import HfApi

        self._repository = cache(HfApi().repo_info)

    @cached_property
    def fs(self) -> Any:
        return _filesystem("hf")

    def version(self, info: Mapping[str, Any]) -> str:
        at = self.fs.resolve_path(info["name"])
        return str(self._repository(at.repo_id, repo_type=at.repo_type, revision=at.revision).sha)

    def get(self, url: str, version: str, span: str) -> Answer:
        from huggingface_hub import hf_hub_url, utils

        at = self.fs.resolve_path(url)
        url = hf_hub_url(at.repo_id, at.path_in_repo, repo_type=at.repo_type, revision=version)
        return self._get(url, {"Range": span, **utils.build_hf_headers()})


_KINDS = {"s3": _S3, "gs": _Gcs, "hf": _Hub, "https": Store, "http": Store}
# By process. A child keeps its parent's, since closing them would close the parent's connections.
_stores: dict[tuple[int, type[Store]], Store] = {}
_locks: dict[int, threading.Lock] = {}


def kind_of(url: str) -> type[Store]:
    if (kind := _KINDS.get(urls.scheme_of(url) or "")) is None:
        raise FeedbenchError(
            f"Cannot read {urls.shown(url)}. Give a path, or a URL that starts with one of: "
            f"{', '.join(f'{scheme}://' for scheme in _KINDS)}."
        )
    if kind is not Store and urls.shown(url) != url:
        raise FeedbenchError(f"Leave the keys out of {urls.shown(url)}. {kind.credentials}.")
    return kind


def of(url: str) -> Store:
    """Returns this process's store for a URL."""
    process, kind = key = os.getpid(), kind_of(url)
    with _locks.setdefault(process, threading.Lock()):
        if key not in _stores:
            kind.needs.require(f"Reading {urls.shown(url)}")
            _stores[key] = kind()
        return _stores[key]


def forget(url: str, store: Store | None = None) -> None:
    """Has the settings and credentials read again, unless `store` has been replaced already."""
    key = os.getpid(), kind_of(url)
    if store in (None, _stores.get(key)):
        _stores.pop(key, None)


def _filesystem(protocol: str, **settings: Any) -> Any:
    import fsspec

    return fsspec.filesystem(protocol, skip_instance_cache=True, **settings)


def _light(session: Any) -> Any:
    """Spares a botocore session the loading of its models, and the parsing of each key's date."""
    session.register_component("data_loader", _models())
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    return session


@cache
def _models() -> Any:
    from botocore.loaders import create_loader

    return create_loader()
