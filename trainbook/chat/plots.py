"""The pictures of `lora_chat`."""

import html
from typing import Any

from trainbook.batches import IGNORED_LABEL, Row
from trainbook.plots import ORANGE, show_markup

_MOST_TOKENS_SHOWN = 300
_TOKEN = (
    "padding: 1px 2px; margin: 1px; border-radius: 3px; color: #1f2328; white-space: pre; display: inline-block"
)


def labelled_tokens(tokenizer: Any, example: Row) -> None:
    """Each token in a box, orange where it has a label. Of a long example, the last few hundred."""
    boxes, plain = [], []
    for token, label in list(zip(example["input_ids"], example["labels"], strict=True))[-_MOST_TOKENS_SHOWN:]:
        text, has_label = tokenizer.decode(token), label != IGNORED_LABEL
        look = f"background: #fde8d4; border-bottom: 3px solid {ORANGE}" if has_label else "background: #f1f3f5"
        shown = html.escape(text.replace("\n", "↵"))
        boxes.append(f'<span style="{_TOKEN}; {look}">{shown}</span>' + "<br>" * text.endswith("\n"))
        plain.append(f"[{text}]" if has_label else text)
    show_markup(f'<div style="font-family: monospace">{"".join(boxes)}</div>', "".join(plain))
