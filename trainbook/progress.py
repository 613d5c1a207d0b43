"""Progress: one live bar in a notebook, and a line now and then in the terminal behind it."""

import html
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from IPython.core.getipython import get_ipython
from IPython.display import display
from tqdm import tqdm

from trainbook import workers

BAR_SECONDS = 0.5
LINE_SECONDS = 15.0


def in_notebook() -> bool:
    return hasattr(get_ipython(), "kernel")


def say(message: str) -> None:
    """Print on worker 0, to the notebook and to the terminal that started it."""
    if workers.is_main():
        if in_notebook():
            print(message)
        _to_terminal(message)


def _to_terminal(message: str) -> None:
    if not in_notebook():
        print(message, flush=True)
        return
    try:
        terminal = sys.stdout.fileno()  # ipykernel answers with the stream that it replaced
    except OSError:
        terminal = 1
    with suppress(OSError):  # a closed terminal must not end the training
        os.write(terminal, f"{message}\n".encode())


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


class Progress:
    """tqdm's meter, but not its bars: the notebook's one is a widget, and the terminal's floods a log.

    This bar is plain HTML that replaces itself, so a saved notebook holds its last state alone.
    """

    def __init__(self, title: str, total: int, done: int = 0, keep: bool = True, in_percent: bool = False) -> None:
        self.title, self.total, self.keep, self.in_percent = title, total, keep, in_percent
        self._first = done
        self._started = self._last_bar = self._last_line = time.monotonic()
        self._bar = display({}, raw=True, display_id=True) if workers.is_main() and in_notebook() else None

    def update(self, done: int, note: str = "") -> None:
        if not workers.is_main():
            return
        now, finished = time.monotonic(), done >= self.total
        elapsed = now - self._started
        is_bar_due = finished or now - self._last_bar >= BAR_SECONDS
        if self._bar and is_bar_due:
            self._last_bar, text = now, self._text(done, elapsed, note)
            markup = f'<progress value="{done}" max="{self.total}"></progress> {html.escape(text)}'
            shown = {"text/html": markup, "text/plain": text}
            self._bar.update({} if finished and not self.keep else shown, raw=True)

        # Lines thin out as a run ages, so that days of training leave a short log.
        is_line_due = now - self._last_line >= min(max(LINE_SECONDS, elapsed / 20), 600)
        if is_line_due or (self.keep and (finished or done == self._first + 3)):
            self._last_line = now
            _to_terminal(self._text(done, elapsed, note))

    def _text(self, done: int, elapsed: float, note: str) -> str:
        amount = "{percentage:.0f}%" if self.in_percent else "{n:,}/{total:,}"
        timing = "took {elapsed}" if done >= self.total else "ETA {remaining}"
        form, total = f"{{desc}} {amount}{{postfix}}, {timing}", max(self.total, done)
        return tqdm.format_meter(
            done, total, elapsed, prefix=self.title, postfix=note, initial=self._first, bar_format=form
        )


def quiet_libraries() -> None:
    """Turn off the libraries' own bars, which leave a line or a widget for each update."""
    import datasets
    import transformers

    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    logging.getLogger("transformers.generation.utils").addFilter(_is_for_the_user)


def _is_for_the_user(record: logging.LogRecord) -> bool:
    """Whisper's `generate` makes a deprecated call itself, about which its caller can do nothing."""
    return not (str(record.msg).startswith("Passing `generation_config`") and "suppress_tokens" in str(record.msg))


@contextmanager
def without_load_report() -> Iterator[None]:
    """For a caller that checks the loaded weights itself. transformers would list each one that is new."""
    import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
