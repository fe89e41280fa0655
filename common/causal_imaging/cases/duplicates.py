"""Finding pictures that are copies of one another: saved again, resized, annotated, or a moment apart."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from causal_imaging.cases.case import Case
from causal_imaging.errors import UserError
from causal_imaging.io.reader import open_scan
from causal_imaging.io.scan import Frame

Signatures = NDArray[np.float32]
"""One signature, (SIGNATURE_LENGTH,), or one per row. The dot product of two is their correlation."""

_SIDE = 32
SIGNATURE_LENGTH = _SIDE * _SIDE
NEAR_DUPLICATE_CORRELATION = 0.45
FINGERPRINT_BYTES = 64

_BLACK = 4
_BLOCK = 2048
_MOST_PAIRS_PER_PICTURE = 16
# Unrelated pictures differ in 256 ± 11 of the 512 bits. 96 bits stand for a correlation of 0.83.
_MOST_DIFFERING_BITS = 96


def signature(frame: Frame) -> Signatures:
    """The picture's fine structure on a 32×32 grid, of unit length; all zero for a blank picture.

    What a scanner draws is alike on every scan, so cells that touch a black or flat background count for nothing, and
    contrast is levelled so that no bright edge outweighs the tissue. Trained weights store fingerprints of this:
    a change here makes them forget their training cases.
    """
    grey = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (4 * _SIDE, 4 * _SIDE), interpolation=cv2.INTER_AREA)
    is_content = (grey > _BLACK) & (cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0)
    weight = (_thumbnail(is_content) > 0.9).astype(np.float32)
    thumbnail = _thumbnail(grey)
    detail = weight * (thumbnail - _blur(weight * thumbnail, 1.2) / (_blur(weight, 1.2) + 1e-6))
    detail -= weight * detail.mean(axis=1, keepdims=True)  # skin and fascia lie in bands across most scans
    detail /= np.sqrt(_blur(detail * detail, 2)) + 1
    length = np.linalg.norm(detail)
    return (detail / length if length > 0.1 else np.zeros_like(detail)).ravel()


def _thumbnail(picture: NDArray) -> NDArray:
    return cv2.resize(picture.astype(np.float32), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)


def _blur(picture: NDArray, sigma: float) -> NDArray:
    return cv2.GaussianBlur(picture, (0, 0), sigma)


def source_frame(case: Case) -> int:
    """The frame of `case.source` that stands for the case. Beside a video, `case.frame` counts the video's."""
    return 0 if case.image and case.video else case.frame or 0


def case_signatures(cases: Sequence[Case]) -> Signatures:
    """A row per case, from its outlined frame or else its first. An unreadable scan is like no other."""
    signatures = np.zeros((len(cases), SIGNATURE_LENGTH), dtype=np.float32)

    def fill(index: int) -> None:
        case = cases[index]
        try:
            signatures[index] = signature(open_scan(case.source).frame(source_frame(case)))
        except UserError:
            return

    with ThreadPoolExecutor(max_workers=min(8, cv2.getNumberOfCPUs())) as pool:
        list(pool.map(fill, range(len(cases))))
    return signatures


def near_duplicates(signatures: Signatures) -> list[tuple[int, int]]:
    """Pairs of rows `(earlier, later)` that show the same picture.

    A thousand copies of one picture make half a million pairs. So a picture with more than 16 earlier twins is paired
    with just enough of them to join them all in one group.
    """
    pairs = []
    group = np.arange(len(signatures))
    rows_at_once = max(1, _BLOCK * _BLOCK // max(1, len(signatures)))
    for start in range(0, len(signatures), rows_at_once):
        stop = start + rows_at_once
        alike = np.tril(signatures[start:stop] @ signatures[:stop].T > NEAR_DUPLICATE_CORRELATION, start - 1)
        for row in np.flatnonzero(alike.any(axis=1)).tolist():
            twins = np.flatnonzero(alike[row])
            their_groups, one_of_each = np.unique(group[twins], return_index=True)
            group[np.isin(group, their_groups)] = start + row
            kept = twins if len(twins) <= _MOST_PAIRS_PER_PICTURE else twins[one_of_each]
            pairs += [(twin, start + row) for twin in kept.tolist()]
    return pairs


def fingerprint(signature: Signatures) -> bytes:
    """64 bytes by which a picture is recognised: the signs of 512 fixed random sums of its signature.

    That is half a bit per cell of a 32×32 grid, from which brightness and coarse shape were already removed.
    """
    return np.packbits(_projection() @ signature > 0).tobytes()


@cache
def _projection() -> NDArray[np.float32]:
    # From a hash, because numpy does not promise that its generators give the same numbers in every version.
    noise = hashlib.shake_128(b"causal-imaging fingerprint 1").digest(FINGERPRINT_BYTES * SIGNATURE_LENGTH)
    return _signs(noise).reshape(-1, SIGNATURE_LENGTH)


def _signs(packed: bytes) -> NDArray[np.float32]:
    return np.unpackbits(np.frombuffer(packed, dtype=np.uint8)).astype(np.float32) * 2 - 1


def seen_before(fingerprints: Sequence[bytes], known: Sequence[bytes]) -> NDArray[np.bool_]:
    """For each fingerprint, whether `known` has that picture or a close copy. Blank pictures match nothing."""
    bits = 8 * FINGERPRINT_BYTES
    known = [one for one in known if any(one)]
    seen = np.zeros(len(fingerprints), dtype=bool)
    for start in range(0, len(fingerprints), _BLOCK):
        asked = _signs(b"".join(fingerprints[start : start + _BLOCK])).reshape(-1, bits)
        for known_start in range(0, len(known), _BLOCK):
            agreement = asked @ _signs(b"".join(known[known_start : known_start + _BLOCK])).reshape(-1, bits).T
            seen[start : start + _BLOCK] |= agreement.max(axis=1) >= bits - 2 * _MOST_DIFFERING_BITS
    return seen
