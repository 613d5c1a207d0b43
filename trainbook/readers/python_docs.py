"""`sample:python-docs`: the prose of the language reference that comes with Python, a document per topic."""

import re
from collections.abc import Iterator
from pydoc_data.topics import topics

_WORD = re.compile(r"[(“]?[A-Za-z\u2019-]+[,.:;)”]*")


def python_docs() -> Iterator[str]:
    """Each topic with a paragraph a line. Long topics repeat short ones, so a paragraph is given only once."""
    seen: set[str] = set()
    for topic in sorted(topics.values(), key=len):
        paragraphs = dict.fromkeys(" ".join(block.split()) for block in topic.split("\n\n"))
        fresh = [paragraph for paragraph in paragraphs if _is_prose(paragraph) and paragraph not in seen]
        seen.update(fresh)
        if fresh:
            yield "\n".join(fresh)


def _is_prose(paragraph: str) -> bool:
    words = paragraph.split()
    plain = sum(bool(_WORD.fullmatch(word)) for word in words)
    return paragraph.endswith((".", ":", ".)")) and len(words) >= 6 and plain >= 0.75 * len(words)
