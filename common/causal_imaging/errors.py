"""The one error type for faults that a user can put right."""

import difflib
import errno
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import TracebackType


class UserError(Exception):
    """Bad input or a bad setting. Commands print the message as one line, without a traceback."""


def nearest_hint(word: str, known: Iterable[str]) -> str:
    """A sentence naming the known word that is most like `word`."""
    return "".join(f"Did you mean '{match}'?" for match in difflib.get_close_matches(word, list(known), 1, cutoff=0))


def find_user_error(error: BaseException | None) -> UserError | None:
    """The UserError behind `error`: MONAI wraps what a component or a transform raises in errors of its own."""
    while error is not None and not isinstance(error, UserError):
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return UserError("The disk is full. Make room and run the same command again; earlier files are intact.")
        error = error.__cause__
    return error


@contextmanager
def plain_user_errors() -> Iterator[None]:
    """Let a UserError out as itself, without MONAI's wrappers."""
    try:
        yield
    except Exception as error:
        cause = find_user_error(error)
        if cause is None or cause is error:
            raise
        raise UserError(*cause.args) from error


def print_user_errors_as_one_line() -> None:
    """For commands: from now on an uncaught UserError ends the process with its message and no traceback."""
    previous = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if cause := find_user_error(error):
            print("Error:", *str(cause).split(), file=sys.stderr)
        elif isinstance(error, KeyboardInterrupt):
            print("Stopped.", file=sys.stderr)
        else:
            previous(kind, error, trace)

    sys.excepthook = report
