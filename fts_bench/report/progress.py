"""Messages and progress on stderr: a bar in a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from fts_bench.util.listener import Listener

_FIRST_LINE_SECONDS, _LINE_SECONDS = 5, 30


class Display(Listener):
    """Shows a study's messages and progress. If `quiet`, it shows only warnings."""

    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet

    def note(self, text: str) -> None:
        if not self.quiet:
            self.warn(text)

    def warn(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    @contextmanager
    def task(self, title: str) -> Iterator[Callable[..., None]]:
        """Yield a function that shows progress, given the share done and a status."""
        shows_bar = sys.stderr.isatty() and not self.quiet
        display = self._bar(title) if shows_bar else self._lines(title)
        clock = _Clock()
        with display as draw:
            yield lambda share, status="": draw(share, clock.describe(share, status))

    @contextmanager
    def _lines(self, title: str) -> Iterator[Callable[[float, str], None]]:
        due = time.monotonic() + _FIRST_LINE_SECONDS

        def draw(share: float, text: str) -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + _LINE_SECONDS
                self.note(f"{title}: {text}")

        yield draw

    @contextmanager
    def _bar(self, title: str) -> Iterator[Callable[[float, str], None]]:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(24),
            TextColumn("{task.fields[text]}", markup=False),
        )
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, refresh_per_second=4) as progress:
            bar = progress.add_task(title, total=1, text="")
            yield lambda share, text: progress.update(bar, completed=share, text=text)


class _Clock:
    """Estimates the time left. It starts at the first progress, so compiling does not count."""

    def __init__(self) -> None:
        self.start: tuple[float, float] | None = None  # the time and the share done

    def describe(self, share: float, status: str) -> str:
        parts, now = [f"{share:.0%}", status], time.monotonic()
        if share and not self.start:
            self.start = now, share
        if self.start:
            elapsed, advanced = now - self.start[0], share - self.start[1]
            if advanced > 0 and elapsed > 1:
                left = max(1 - share, 0) * elapsed / advanced
                parts.append(f"{timedelta(seconds=round(left))} left")
        return ", ".join(filter(None, parts))
