"""Narration that scrolls above a live depth bar; plain lines when stdout is not a terminal."""

import logging
import os
import shutil
import sys
import textwrap
import time

_COLOURS = {"ok": "32", "soft": "33", "saturated": "31", "bold": "1", "dim": "2"}
_ERASE_LINE = "\r\x1b[K"
_PLAIN_INTERVAL_SECONDS = 2
_BAR_CELLS = 40


class Screen(logging.Handler):
    """Also a log handler, so that the transport's own warnings appear without tearing the bar."""

    def __init__(self, soft: int, hard: int) -> None:
        super().__init__(logging.WARNING)
        self._soft = soft
        self._hard = hard
        self._live = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        self._coloured = self._live and not os.environ.get("NO_COLOR")
        self._bar = ""
        self._next_plain_bar = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self.say(f"log: {record.levelname} {record.getMessage()}", style="dim")

    def heading(self, text: str) -> None:
        self._print("\n" + self._paint(text, "bold"))

    def say(self, text: str, style: str | None = None) -> None:
        width = min(shutil.get_terminal_size().columns - 1, 100)
        lines = textwrap.fill(text, width, initial_indent="   ", subsequent_indent="     ")
        self._print(self._paint(lines, style))

    def show_depth(self, depth: int, state: str, refused: int) -> None:
        figures = f"{depth:>3}/{self._hard} {state:<9} refused {refused:<3}"
        # A line that wraps cannot be redrawn in place.
        room = shutil.get_terminal_size().columns - 1
        cells = max(2, min(_BAR_CELLS, room - len(figures) - len("   [|] ")))
        filled = ("#" * round(cells * min(depth, self._hard) / self._hard)).ljust(cells, ".")
        soft_cell = cells * self._soft // self._hard
        bar = f"   [{filled[:soft_cell]}|{filled[soft_cell:]}] {figures}"[:room].rstrip()
        if self._live:
            self._bar = self._paint(bar, state)
            print(_ERASE_LINE + self._bar, end="", flush=True)
        elif time.monotonic() >= self._next_plain_bar:
            self._next_plain_bar = time.monotonic() + _PLAIN_INTERVAL_SECONDS
            print(bar, flush=True)

    def hide_depth(self) -> None:
        if self._bar:
            self._bar = ""
            print(_ERASE_LINE, end="", flush=True)

    def _print(self, text: str) -> None:
        print(f"{_ERASE_LINE if self._bar else ''}{text}\n{self._bar}", end="", flush=True)

    def _paint(self, text: str, style: str | None) -> str:
        return f"\x1b[{_COLOURS[style]}m{text}\x1b[0m" if style and self._coloured else text
