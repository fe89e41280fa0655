"""What the decoders raise, as one line that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager

from causal_imaging.errors import UserError


def damaged(name: object, found: str = "it cannot be decoded") -> UserError:
    return UserError(f"{name} is truncated or damaged: {found}. Export or copy it again.")


def ends_early(name: object, found: int, promised: int) -> UserError:
    return damaged(name, f"it ends early, after {found} of {promised} frames" if promised > 1 else "it ends early")


@contextmanager
def decoding(name: object) -> Iterator[None]:
    """Decoders raise errors of every type. Their text is not repeated: it can quote a patient's header fields."""
    try:
        yield
    except (UserError, ImportError):
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise UserError(f"Cannot read {name}: {error.strerror}.") from error
    except MemoryError as error:
        raise UserError(f"Cannot read {name}: there is not enough free memory to decode it.") from error
    except Exception as error:
        raise damaged(name) from error
