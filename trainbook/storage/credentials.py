"""Credentials belong in the environment. This keeps them out of parameters, manifests and messages."""

import os
import re

from trainbook.errors import TrainbookError

_SECRET_NAME = re.compile(
    r"""PASS(WORD|WD|PHRASE) | (SECRETS?|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEYS?)(_|$) | CONN(ECTION)?_?STR
    | BEARER | ^TF_TOKEN_ | AUTH_CONFIG$ | OTLP_\w*HEADERS$
    | (TOKEN | (_|AUTH|APP)KEY | (_|SSH|DB)PASS | _PWD | (^|_)(PAT|AUTH|SAS|JWT|DSN|COOKIE|WEBHOOK(_URL)?))
      (_?\d+ | _(PROD|PRODUCTION|STAGING|DEV|TEST|B64|BASE64|JSON))?$""",
    re.VERBOSE,
)
# In turn: where a secret is kept, a switch, and the tokens, keys and passes of data and models.
_HARMLESS_NAME = re.compile(
    r"""_(FILE|PATH|DIR|NAME|ARN|URI|(?<!WEBHOOK_)URL|ENDPOINT|COLUMN|LENGTH|TYPE)$ | ^GPG_KEY$
    | ^GOOGLE_APPLICATION_CREDENTIALS$ | (^|_)(DISABLE|ENABLE|ALLOW|REQUIRE)_ | ^USE_AUTH$
    | (^|_)(PAD|[BE]OS|UNK|UNKNOWN|SEP|CLS|MASK|START|END|STOP|FIRST|LAST|NEXT|SPECIAL|IMAGE|MAX|PER)_TOKEN$
    | (^|_)(PUBLIC|PUBLISHABLE|SORT|GROUP|PARTITION|CACHE|ID|TEXT|LABEL|ANSWER|INPUT|OUTPUT|TARGET|METRIC)_KEY$
    | ^PRIMARY_KEY$ | (^|_)(FORWARD|BACKWARD|FIRST|SECOND|SINGLE|ONE|TWO|LOW|HIGH|PER)_PASS$""",
    re.VERBOSE,
)
_TELLTALES = {
    "a password in a URL": re.compile(r"://[^\s/:@]+:[^\s@]+@"),
    "a Hugging Face token": re.compile(r"\bhf_[A-Za-z0-9]{30,}"),
    "an AWS key": re.compile(r"\bA[KS]IA[0-9A-Z]{16}\b"),
}
_SHORTEST_SECRET = 8  # a shorter value, such as "admin", also turns up by chance


def names_a_secret(variable: str) -> bool:
    """Of an environment variable or a notebook's parameter."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", variable).upper()
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def scrubbed(text: str) -> str:
    """`text` without the value of any secret in the environment, or one that its form gives away."""
    for name, value in sorted(_secrets().items(), key=lambda secret: -len(secret[1])):  # one may hold another
        text = text.replace(value, f"<{name}>")
    for kind, pattern in _TELLTALES.items():
        text = pattern.sub(f"<{kind}>", text)
    return text


def refuse_credentials(text: str, where: str, fix: str) -> None:
    """The error says what kind was found, and never repeats it."""
    found = [f"the value of {name}" for name, value in _secrets().items() if value in text]
    found += [kind for kind, pattern in _TELLTALES.items() if pattern.search(text)]
    if found:
        raise TrainbookError(f"{where} holds {found[0]}. {fix}")


def _secrets() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if names_a_secret(name) and len(value) >= _SHORTEST_SECRET and not _only_points_to_one(name, value)
    }


def _only_points_to_one(name: str, value: str) -> bool:
    """A key's file or its name in one plain word, which messages and notebooks may hold for other reasons."""
    is_word = name.endswith("KEY") and "SECRET" not in name and re.fullmatch("[a-z]{,12}", value)
    return bool(is_word) or (value.startswith("/") and os.access(value, os.F_OK))
