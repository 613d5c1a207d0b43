"""Take local paths and secrets out of a run's records and code. A path keeps its last part."""

import ast
import os
import re
from pathlib import PurePosixPath
from typing import Any

from trainbook.storage.credentials import names_a_secret, scrubbed

HIDDEN = "<hidden>"
_SHORTEST_TO_SEEK = 6  # a shorter path or secret also turns up by chance
_HOLDS_A_PLACE = re.compile(r"output_dir|publish|predict|(\w+_)?(dir|folder|file|path)s?")
_MAY_HOLD_A_HUB_ID = re.compile(r"\w*(data|model)|source|extra_metrics")
_HOLDS_NO_PATH = re.compile(r"\w+_columns?|label_names|labels|classes|metrics|baseline")
_REMOTE = re.compile(r"(\w+::)*(?!file:|local:)[\w+]+://")
# Under any other name. Narrow, since a prompt or a pattern may have slashes too.
_PATH = re.compile(
    r"^(~\w*|\.\.?|file:/*|/\w[^/]*)/[^\s/]|/.*\.([ct]sv|jsonl?|txt|md|gz|zip|parquet|xlsx?|ya?ml|png|jpe?g|py)$",
    re.IGNORECASE,
)
# Within other text. Between quotes, it may have spaces.
_ABSOLUTE_PATH = re.compile(r"""(?<=["'])~?(/\w[^"'/\n]*){2,}(?=["'])|(?<![^\s"'`(=])(~|/[\w.-]+)(/[\w.*-]+)+""")


class Redactor:
    """It remembers what it took out of values, and takes that out of any later text too."""

    def __init__(self, found: dict[str, str] | None = None) -> None:
        self.found = dict(found or {})

    def value(self, value: Any, name: str = "") -> Any:
        """A setting, or JSON of any depth. `name` tells a folder from a Hub id, and a secret from both."""
        if value is None or isinstance(value, bool) or _HOLDS_NO_PATH.fullmatch(name):
            return value
        if names_a_secret(name):
            return self._replace(str(value), HIDDEN)
        if isinstance(value, dict):
            return {self._path(key, name): self.value(item, str(key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self.value(item, name) for item in value)
        if name == "source" and isinstance(value, str):  # several are joined
            return ", ".join(self._path(part, name) for part in self.known(value).split(", "))
        return scrubbed(self.text(self._path(value, name))) if isinstance(value, str) else value

    def code(self, source: str) -> str:
        """What it assigns at its top level is treated as a setting, and the rest as text."""
        lines = source.encode().splitlines(keepends=True)  # ast counts columns in bytes
        try:
            statements = ast.parse(re.sub(r"(?m)^[%!]", "#", source)).body  # IPython's magics
        except SyntaxError:
            return "".join(self.code(line.decode()) for line in lines) if len(lines) > 1 else self.text(source)
        for statement in reversed(statements):
            if isinstance(statement, ast.Assign | ast.AnnAssign) and (node := statement.value):
                target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
                if (public := self._assigned(node, ast.unparse(target).rstrip("']"))) is not None:
                    first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
                    before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
                    lines[first : last + 1] = [before + repr(public).encode() + after]
        return self.text(b"".join(lines).decode())

    def text(self, text: str) -> str:
        return _ABSOLUTE_PATH.sub(lambda path: PurePosixPath(path[0]).name, self.known(text))

    def known(self, text: str) -> str:
        for private in sorted(self.found, key=len, reverse=True):
            escaped_or_not = r"\\?".join(map(re.escape, private))  # as in Markdown and JSON
            text = re.sub(escaped_or_not, self.found[private].replace("\\", r"\\"), text)
        return text

    def _assigned(self, node: ast.expr, name: str) -> Any:
        """None if the expression may stay."""
        try:
            value = ast.literal_eval(node)
        except (ValueError, TypeError):
            return HIDDEN if names_a_secret(name) and re.search("['\"]", ast.unparse(node)) else None
        public = self.value(value, name)
        return None if public == value else public

    def _path(self, text: Any, name: str) -> Any:
        if not isinstance(text, str) or "/" not in text or _REMOTE.match(text):
            return text
        is_path = _HOLDS_A_PLACE.fullmatch(name) or os.path.exists(text)  # noqa: PTH110 (never raises)
        if _MAY_HOLD_A_HUB_ID.fullmatch(name):
            is_path = is_path or not re.fullmatch(r"[\w.-]+/[\w.-]+", text, re.ASCII)
        if is_path or (_PATH.search(text) and "\n" not in text):
            return self._replace(text, PurePosixPath(text).name or text)
        return text

    def _replace(self, private: str, public: str) -> str:
        if len(private) >= _SHORTEST_TO_SEEK:
            self.found[private] = public
        return public
