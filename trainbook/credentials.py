"""Credentials belong in the environment. This keeps them out of parameters, manifests and messages."""

import os
import re

from trainbook.errors import TrainbookError

_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|(ACCESS|ACCOUNT|API)_KEY(_ID)?|CONNECTION_STRING)$")
_TELLTALES = {
    "a password in a URL": re.compile(r"://[^\s/:@]+:[^\s@]+@"),
    "a Hugging Face token": re.compile(r"\bhf_[A-Za-z0-9]{30,}"),
    "an AWS key": re.compile(r"\bA[KS]IA[0-9A-Z]{16}\b"),
}
_SHORTEST_SECRET = 8  # a shorter value, such as "admin", also turns up by chance


def names_a_secret(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable.upper()))


def scrubbed(text: str) -> str:
    """`text` without the value of any secret in the environment."""
    for name, value in _secrets().items():
        text = text.replace(value, f"<{name}>")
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
        if names_a_secret(name) and len(value) >= _SHORTEST_SECRET
    }
