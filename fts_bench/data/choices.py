"""The options with which a user says how to read their data, such as --label-column."""

from dataclasses import dataclass

from fts_bench.core.dataset import DEFAULT_CONTEXT, TaskName
from fts_bench.util.errors import InputError


@dataclass(frozen=True)
class Choices:
    """The values of those options. A column is named by its heading, or by its number from 1."""

    label: str | None = None
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    group: str | None = None
    task: TaskName | None = None
    image_size: int | None = None
    context: int = DEFAULT_CONTEXT

    def refuse_columns(self, source: str) -> None:
        """Raise if any column is named, for data that is not a table."""
        options_given = {
            "--label-column": self.label is not None,
            "--drop-column": bool(self.drop),
            "--keep-column": bool(self.keep),
            "--group-column": self.group is not None,
        }
        for option, is_given in options_given.items():
            if is_given:
                raise InputError(f"{source} is not a table, so {option} does not apply. Remove it.")

    def refuse_image_size(self, source: str) -> None:
        """Raise if a size is given, for a named set or a text."""
        if self.image_size:
            raise InputError(
                f"--image-size applies only to images of your own, not to {source}. Remove it."
            )
