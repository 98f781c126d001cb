"""Finds secrets in text, by their name, their place in a URL, or the form that an issuer uses."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

Span = tuple[int, int]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ALWAYS = re.compile(
    r"passw(or)?d|passphrase|passcode|secret(?!ar)|credential|authorization|webhook"
)
_LAST_WORDS = _words("auth bearer cookie cookies creds jwt pat psk pw pwd sas")
_IN_A_URL = _words("code hmac key policy sig signature")
# A name that ends with one of these tells about a secret, and does not hold it.
_ABOUT = _words("dir env file length method mode name path profile provider size type var")
# The word before "key", "token" or "pass" often settles what is meant.
_GUARDED = _words(
    "access account admin api app auth aws client comet encryption github gitlab hf licence "
    "license master openai private service session shared signing storage subscription wandb"
)
_CREDENTIAL = re.compile(r"\b(access|api|auth|github|hf|private) ?(key|token)s?\b")
_OF_DATA = _words(
    "audio cache caption column data dict feature group id image index input label meta metric "
    "model monitor output partition primary prompt sample sort split state target text "
    "begin blank bos class cls decoder end eod eos eot initializer instance mask max min next num "
    "pad padding per placeholder pool pooling prefix sep special start stop unk unknown "
    "backward band first forward high last low multi one second single two"
)
_FETCHED = _words("data model")  # their key is a name, but their token opens a hub
_SWITCHES = _words("ask no prompt without")
_NO_VALUE = re.compile(r"|\*\*\*|true|false|none|null|yes|no|[01]", re.I)
_PLAIN_NAME = re.compile(r"[A-Z]?[^A-Z\d]*\d{0,4}\W*")
# A small number, a tokenizer's marker or a file's path is a secret only as a password.
_SETTING = re.compile(r"\d{1,5}|\d*\.\d+|<\S+>|\[[A-Z]+]|[~.]*/[\w./-]*\.[a-z]{2,5}")
_PASSWORD = re.compile(r"(passw(or)?d|passcode|pwd|(^\W*|db.?)pass)$", re.I)
_GENERATED = re.compile(r"[^\W_]{20}")  # too long for a word

_QUOTED = r"""\\?"(?P<double>[^"\n]*?)\\?"|'(?P<single>[^'\n]*)'"""
_SCHEME = r"(?:(?i:bearer|basic|token) +)?"
# Each is how a value is named, and then how far it reaches if it has no quotes.
_FORMS = [
    (re.compile(named), re.compile(rf"{_QUOTED}|{bare}"))
    for named, bare in (
        (r"(?P<url>[?&])(?:amp;)?(?P<name>[\w.-]+)=", r"(?P<bare>[^\s&#'\"]+)"),
        (r":(?P<name>\w+) *= *", r"(?P<bare>[^\s:,'\"]+)"),  # a pipeline's setting
        (r"(?<![\w.?&:-])(?P<name>[\w.-]+)=", r"(?P<bare>[^\s;'\"]+)"),
        (r"(?<![^\s'\"])(?P<name>--?[A-Za-z][\w.-]*) +(?!-)", r"(?P<bare>[^\s;'\"]+)"),
        (r"['\"](?P<name>[\w.-]+)\\?['\"] *: *", r"(?P<bare>[^\s,}'\"]+)"),  # JSON
        (r"\[['\"](?P<name>[\w.-]+)['\"]] *= *(?=['\"])", r"(?P<bare>)"),  # os.environ
        (r"(?<![\w./-])(?P<name>[\w.-]+) += +(?=['\"])", r"(?P<bare>)"),  # Python
        (r"(?<![\w-])(?P<name>(?i:cookie)): *", r"(?P<bare>[^\n'\"]+)"),
        (
            r"(?<![\w-])(?P<name>(?i:(?:proxy-)?authorization|(?:x|api|private)-[\w-]+)): *",
            rf"{_SCHEME}(?P<bare>[^\s'\"]+)",
        ),
    )
]
# YAML, and any header. In a sentence, what follows a colon is no value.
_OF_ARGUMENTS = (
    re.compile(r"(?<![\w./-])(?P<name>[\w.-]+): +"),
    re.compile(rf"{_QUOTED}|{_SCHEME}(?P<bare>[^\s,}}'\"]+)"),
)
_UNNAMED = [
    re.compile(pattern)
    for pattern in (
        # A URL that was taken for a path has lost one of its slashes.
        r"\w://?[^\s/:]*:(?!\d+(?:[/,]|\s|$))([^\s'\"]+?)@(?![^\s/,]*@)",
        r"(?<![^\s='\"])\w+:([^\s/@]+)@(?:tcp\(|[\w.-]+:\d{2,5}\b)",  # with no scheme
        r"https?://?([^\s/:@]+)(?::|:x-oauth-basic)?@",
        r"(?<!\S)(?:-u[ =]?|--user[ =])[^\s:=]+(?<!\.py):(?!\d+\b|//)([^\s'\"]+)",
        r"\b(?:Bearer|login) +([\w.~+/=-]{20,})",
        r"(?:hooks\.slack\.com/services/|/api/webhooks/|api\.telegram\.org/bot)([\w/:-]+)",
        r"(?<![\w-])(hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}"
        r"|(?:sk|glpat|xox[a-z])-(?=[\w-]*[A-Z\d]{2})[\w-]{20,}|A[KS]IA[A-Z\d]{16}|AIza[\w-]{35}"
        r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    )
]
# The punctuation of a URL that is inside another, at any depth; or else any one character.
_CHARACTER = re.compile(r"(?is)%(?:25)*(?:26|2F|3A|3D|3F|40)|.")


def spans(text: str, *, is_argument: bool = False) -> Iterator[Span]:
    """Yields where each secret starts and ends in the text. The spans may overlap."""
    yield from _as_written(text, is_argument)
    if "%" in text:
        parts = _CHARACTER.findall(text)
        plain = "".join(chr(int(part[-2:], 16)) if part[1:] else part for part in parts)
        starts = [0, *accumulate(map(len, parts))]
        yield from ((starts[a], starts[b]) for a, b in _as_written(plain, is_argument))


def _as_written(text: str, is_argument: bool) -> Iterator[Span]:
    for named, values in [*_FORMS, _OF_ARGUMENTS] if is_argument else _FORMS:
        for found in named.finditer(text):
            name, in_url = found["name"], "url" in named.groupindex
            if _names_a_secret(name, in_url) is False or not (
                value := values.match(text, found.end())
            ):
                continue
            if is_secret(name, value[part := value.lastgroup or 0], in_url=in_url):
                yield value.span(part)
    for pattern in _UNNAMED:
        yield from (found.span(1) for found in pattern.finditer(text))


def is_secret(name: str, value: str, *, in_url: bool = False) -> bool:
    if _NO_VALUE.fullmatch(value) or (_SETTING.fullmatch(value) and not _PASSWORD.search(name)):
        return False
    if (by_name := _names_a_secret(name, in_url)) is None:
        return bool(_GENERATED.search(value) or not _PLAIN_NAME.fullmatch(value))
    return by_name


@lru_cache(maxsize=1024)
def _names_a_secret(name: str, in_url: bool) -> bool | None:
    """Tells whether a name is a secret's, or gives None if only the value can, as for `--key`."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words or words[-1] in _ABOUT or words[0] in _SWITCHES or name == "PWD":
        return False
    if words[-2:] == ["key", "id"]:
        words.pop()
    *_, before, last = "", *words
    if before == "token" and last in _GUARDED:  # as in TOKEN_HF
        return True
    if _ALWAYS.search("".join(words)) or last in _LAST_WORDS or (in_url and last in _IN_A_URL):
        return True
    if words[-1:] != ["id"] and _CREDENTIAL.search(" ".join(words)):
        return True
    if not (joined := re.fullmatch(r"(.*)(key|token|pass)", last)):
        return False
    if joined[1]:  # "apikey", but not "monkey" or "bypass"
        return joined[1] in _GUARDED
    if before in _OF_DATA:
        return last == "token" and before in _FETCHED
    return True if last != "key" or before in _GUARDED or name.isupper() else None
