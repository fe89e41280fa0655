"""The one error type for faults that a user can put right."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Bad input or a bad setting. Commands print the message as one line, without a traceback."""


def nearest_hint(word: str, known: Iterable[str]) -> str:
    """A sentence naming the known word that is most like `word`."""
    return "".join(f"Did you mean '{match}'?" for match in difflib.get_close_matches(word, list(known), 1, cutoff=0))


def find_user_error(error: BaseException | None) -> UserError | None:
    """The UserError behind `error`: MONAI wraps what a component or a transform raises in errors of its own."""
    while error is not None and not isinstance(error, UserError):
        error = error.__cause__
    return error
