"""How long work tells its caller what is going on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Listener:
    """Hears nothing. `report.progress.Display` shows it all on stderr."""

    def note(self, text: str) -> None:
        """Something that the user may like to know."""

    def warn(self, text: str) -> None:
        """Something that the user has to know."""

    @contextmanager
    def task(self, title: str) -> Iterator[Callable[..., None]]:
        """Yields `show(share_done, status="")`."""
        yield lambda share, status="": None
