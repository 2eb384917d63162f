"""The interface through which slow work, such as training or a download, reports its progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Listener:
    """Receives messages and progress. This base class ignores them all.

    The subclass `report.progress.Display` shows them on stderr.
    """

    def note(self, text: str) -> None:
        """Report something that the user may like to know."""

    def warn(self, text: str) -> None:
        """Report something that the user needs to know."""

    @contextmanager
    def task(self, title: str) -> Iterator[Callable[..., None]]:
        """Show a progress bar during the block, and yield a function that updates it.

        Call that as `show(share, status="")`, where `share` is the fraction done, from 0 to 1.
        """
        yield lambda share, status="": None
