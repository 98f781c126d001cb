"""Takes the secrets of a command line out of whatever is stored or shown.

A secret that was typed may turn up again without its name, as in a script's error. So those of a
result are gathered first, and each is then masked in all of the result's text.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import is_dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from feedbench.report import credentials

MASK = "***"
_SHORTEST_SOUGHT = 8  # a shorter secret may well be a part of some other word
_ASSIGNED = re.compile(r"([\w.+-]+)=(.*)", re.DOTALL)
# Or a setting's name, as in `--opts WANDB.API_KEY X`, but no file such as secrets.yaml.
_OPTION = re.compile(r"--?[A-Za-z][\w.-]*|(?i:\w[\w.]*[._](key|token|secret|password))")
_QUERY = re.compile(r"(?i)https?://[^?]*\?(.+)")  # any part of which may sign a request for data
_RUNS_CODE = re.compile(r"-[a-z]*c|--command")

_Result = TypeVar("_Result")


def of_text(text: str, known: Iterable[str] = ()) -> str:
    """Returns the text without its credentials, and without the `known` secrets anywhere."""
    spans = list(credentials.spans(text))
    for secret in known:
        if secret != text:  # which is then a name of feedbench's own, such as a status
            spans += [found.span() for found in re.finditer(re.escape(secret), text)]
    return _without(text, spans)


def of_result(result: _Result) -> _Result:
    """Returns a copy that holds no secret."""
    known = secrets_of(result)
    of_string = cache(lambda text: of_text(text, known))

    def masked(value: Any, key: object = None) -> Any:
        if isinstance(value, str):
            return of_string(value)
        if isinstance(value, dict):
            hidden = dict(_secret_settings(value)) if key == "settings" else {}
            return {k: MASK if k in hidden else masked(each, k) for k, each in value.items()}
        if type(value) in (list, tuple):
            if key in ("command_line", "script"):
                value = [_without(word, spans) for word, spans in _in_words(value)]
            return type(value)(map(masked, value))
        if is_dataclass(value) and not isinstance(value, type):
            return replace(value, **masked(vars(value)))
        return value

    copy: _Result = masked(result)
    return copy


def secrets_of(result: Any) -> set[str]:
    words = [word for key in ("command_line", "script") for word in getattr(result, key, ()) or ()]
    words.append(str(getattr(result, "workload", None) or ""))
    found = set()
    for row in getattr(result, "rows", ()):
        found |= {value for _, value in _secret_settings(getattr(row, "settings", {}))}
        words.append(getattr(row, "pipeline", ""))
    return secrets_in(words) | {each for each in found if len(each) >= _SHORTEST_SOUGHT}


def secrets_in(words: Sequence[str]) -> set[str]:
    """Returns the secrets of a command line that are long enough to be sought elsewhere."""
    found = (word[start:end] for word, spans in _in_words(words) for start, end in spans)
    return {each for each in found if len(each) >= _SHORTEST_SOUGHT}


def _secret_settings(settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    return ((k, str(v)) for k, v in settings.items() if credentials.is_secret(k, str(v)))


def _in_words(words: Sequence[str]) -> Iterator[tuple[str, list[credentials.Span]]]:
    """Yields each word with its secrets. Here a value reaches to its word's end, spaces and all."""
    for before, word in pairwise(["", *words]):
        spans = list(credentials.spans(word, is_argument=True))
        if _OPTION.fullmatch(before) and not re.match(r"--|-\w$", word):
            if credentials.is_secret(before, word):
                spans.append((0, len(word)))
            start = len(before) + 1  # as with -u user:password
            spans += [(a - start, b - start) for a, b in credentials.spans(f"{before} {word}")]
        if before in ("--data", "info") or word.startswith("--data="):
            spans += [query.span(1) for query in _QUERY.finditer(word)]
        assigned = not _RUNS_CODE.fullmatch(before) and _ASSIGNED.fullmatch(word)
        if assigned and credentials.is_secret(*assigned.groups()):
            spans.append(assigned.span(2))
        yield word, [span for span in spans if span[0] >= 0]


def _without(text: str, spans: list[credentials.Span]) -> str:
    parts, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*parts, text[done:]])
