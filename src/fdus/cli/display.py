"""Terminal output. Text is never parsed as markup, and control characters are escaped."""

import json
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from textwrap import TextWrapper
from typing import TYPE_CHECKING

from fdus.utils.messages import Message, render_message
from fdus.utils.progress import ProgressCallback, report_stage, show_progress

if TYPE_CHECKING:
    from fdus.utils.text_tables import Result, TextTable

_UNLIMITED_CONSOLE_WIDTH = 10_000  # So that a redirected table is never wrapped.


def print_text(text: str, stderr: bool = False) -> None:
    """Print `text`, wrapped only on a terminal. A `Message` names flags, not parameters."""
    stream, lines = sys.stderr if stderr else sys.stdout, _format_text(text).split("\n")
    if stream.isatty():
        terminal_width = shutil.get_terminal_size().columns
        wrapper = TextWrapper(terminal_width, break_long_words=False, break_on_hyphens=False)
        lines = list(map(wrapper.fill, lines))
    print(*lines, sep="\n", file=stream, flush=True)


def print_table(table: TextTable) -> None:
    """Print the title, rows and note of `table`, followed by an empty line."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(map(_format_text, table.columns)):
        is_label = index < table.label_column_count
        grid.add_column(title, justify="left" if is_label else "right", overflow="fold")
    for row in table.rows:
        grid.add_row(*map(_format_text, row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNLIMITED_CONSOLE_WIDTH
    console.print(_format_text(table.title), style="bold")
    console.print(grid)
    print_text(Message(table.note, "\n") if table.note else "")


def print_json(value: object) -> None:
    """Print `value` as indented JSON."""
    print(json.dumps(value, indent=2), flush=True)


def print_result(result: Result) -> None:
    """Print the tables of `result`, then its summary."""
    for table in result.tables():
        print_table(table)
    print_text(result.summary())


@contextmanager
def track_progress(title: str, is_enabled: bool = True) -> Iterator[ProgressCallback]:
    """Show progress bars if standard error is a terminal. Yield `advance(done, total=None)`."""
    progress_bars = show_progress() if is_enabled and sys.stderr.isatty() else nullcontext()
    with progress_bars, report_stage(title) as advance:
        yield advance


def _format_text(text: str) -> str:
    """Return `text` with parameters as flags, and control characters except newline escaped."""
    if isinstance(text, Message):
        text = render_message(text)
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
