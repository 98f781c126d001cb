"""Makes a request again where a library would not, and puts any failure into words.

The libraries wait out throttling and failures to connect. They do not ask again for a body that
was cut short, nor look for new credentials.
"""

import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from feedbench.data.storage import stores, urls
from feedbench.data.storage.stores import Store
from feedbench.errors import FeedbenchError

T = TypeVar("T")
_PAUSES_S = (0.05, 0.25, 1.0)
_REFUSED = (400, 401, 403)  # S3 answers an expired token with 400


class StorageError(FeedbenchError):
    """Is raised for a fault of the store or the network, which is never a sample's own."""


class Missing(StorageError):
    """Is raised for an object or a prefix that is not there."""


class CutShort(Exception):
    """Is raised for an answer that may be whole the next time."""


class Status(Exception):
    """Is raised for an answer that is not the bytes that were asked for."""

    def __init__(self, status: int) -> None:
        super().__init__(f"the server answered {status}")
        self.status = status


def made(url: str, request: Callable[[Store], T]) -> T:
    """Returns what a request about this URL gives, or raises a StorageError."""
    pauses, is_renewed = iter(_PAUSES_S), False
    while True:
        store = None
        try:
            return request(store := stores.of(url))
        except FeedbenchError:
            raise
        except Exception as error:  # each library has its own classes
            status = _status(error)
            # fsspec's HTTP has no retries, and takes any failure for a missing file.
            is_untried = isinstance(error, FileNotFoundError) and (status or 500) >= 429
            if status in _REFUSED and not is_renewed:
                stores.forget(url, store)
                is_renewed = True
            elif (is_untried or isinstance(error, CutShort)) and (pause := next(pauses, None)):
                time.sleep(pause)
            else:
                raise _in_words(url, error, status) from None  # whose text may hold a signature


def _status(error: BaseException) -> int | None:
    """Returns the HTTP status behind an error, wherever its library keeps that."""
    cause: Any = error.__cause__ or error
    response = getattr(cause, "response", None)
    if isinstance(response, dict):
        response = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    places = [response, getattr(response, "status_code", None), getattr(cause, "status", None)]
    if cause is error:
        places += (404 * isinstance(error, FileNotFoundError), getattr(error, "code", None))
    return next((each for each in places if each and isinstance(each, int)), None)


def _in_words(url: str, error: Exception, status: int | None) -> StorageError:
    name = urls.shown(url)
    if status == 404:
        return Missing(f"Nothing is at {name}. Check the URL.")
    if status in (412, 416):
        return StorageError(f"{name} has changed since it was listed. Run the command again.")
    cause = str(error.__cause__ or error) or type(error).__name__
    cause = re.sub(r"\?[^\s'\"]+|(?<=://)[^/\s]*@", "", cause).partition("\n")[0].rstrip(".")
    way = "Check the URL, the endpoint and the network, and try again"
    if status in _REFUSED:
        way = stores.kind_of(url).credentials
    elif status in (429, 503):
        way = "The store is throttling. Try again later, or with fewer requests in flight"
    return StorageError(f"Cannot read {name}: {cause}. {way}.")
