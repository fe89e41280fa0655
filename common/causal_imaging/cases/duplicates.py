"""Finding pictures that are copies of one another: saved again, resized, cropped, annotated, or a moment apart."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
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
_CROP_CANDIDATES = 2
_LEAST_BLURRED_CORRELATION = 0.25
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


def case_signatures(cases: Sequence[Case]) -> Signatures:
    """A row per case, from its outlined frame or else its first. An unreadable scan is like no other."""
    signatures = np.zeros((len(cases), SIGNATURE_LENGTH), dtype=np.float32)

    def fill(index: int) -> None:
        case = cases[index]
        frame = 0 if case.image and case.video else case.frame or 0  # beside a video, `frame` counts the video's
        with suppress(UserError):
            signatures[index] = signature(open_scan(case.source).frame(frame))

    with ThreadPoolExecutor(max_workers=min(8, cv2.getNumberOfCPUs())) as pool:
        list(pool.map(fill, range(len(cases))))
    return signatures


def near_duplicates(signatures: Signatures) -> list[tuple[int, int]]:
    """Pairs of rows `(earlier, later)` that show the same picture, cropped alike or not.

    The pairs are enough to join all copies in one group. They are not every pair in it, of which a thousand copies
    would make half a million.
    """
    pairs: list[tuple[int, int]] = []
    group = np.arange(len(signatures))

    def join(row: int, twins: NDArray[np.intp]) -> None:
        their_groups, one_of_each = np.unique(group[twins], return_index=True)
        pairs.extend((min(row, twin), max(row, twin)) for twin in twins[one_of_each].tolist())
        group[np.isin(group, their_groups)] = group[row]

    for row, correlations in _correlations(signatures, with_later_rows=False):
        if (twins := np.flatnonzero(correlations[:row] > NEAR_DUPLICATE_CORRELATION)).size:
            join(row, twins)
    # Another crop moves the fine structure off its cells. Blurred, it still points to the few pictures worth aligning.
    for row, correlations in _correlations(_blurred(signatures), with_later_rows=True):
        for _ in range(_CROP_CANDIDATES):
            correlations[group == group[row]] = 0
            other = int(correlations.argmax())
            if correlations[other] < _LEAST_BLURRED_CORRELATION:
                break
            correlations[other] = 0
            if _aligned_correlation(signatures[row], signatures[other]) > NEAR_DUPLICATE_CORRELATION:
                join(row, np.array([other]))
    return sorted(pairs)


def _correlations(rows: Signatures, with_later_rows: bool) -> Iterator[tuple[int, NDArray[np.float32]]]:
    """Each row's dot products with the others, worked out 16 MB at a time."""
    at_once = max(1, _BLOCK * _BLOCK // max(1, len(rows)))
    for start in range(0, len(rows), at_once):
        others = rows if with_later_rows else rows[: start + at_once]
        yield from enumerate(rows[start : start + at_once] @ others.T, start)


def _blurred(signatures: Signatures) -> Signatures:
    blurred = np.zeros((len(signatures), SIGNATURE_LENGTH // 2), dtype=np.float32)
    for index, cells in enumerate(signatures.reshape(-1, _SIDE, _SIDE)):
        blurred[index] = cv2.GaussianBlur(cells, (0, 0), 2, sigmaY=1)[:, ::2].ravel()
    return _unit_rows(blurred)


def _aligned_correlation(first: Signatures, second: Signatures) -> float:
    """The best correlation when each side moves by up to 4 cells, and the top and the bottom by up to 2."""
    across = first.reshape(_SIDE, _SIDE) @ _stretches(4).transpose(0, 2, 1)
    down = _stretches(2) @ second.reshape(_SIDE, _SIDE)
    return float((_unit_rows(across) @ _unit_rows(down).T).max())


@cache
def _stretches(reach: int) -> NDArray[np.float32]:
    """Matrices that resample a line of cells, one for each pair of moves of its two ends."""
    moves = range(-reach, reach + 1)
    places = np.array([np.linspace(start, _SIDE - 1 + end, _SIDE) for start in moves for end in moves])
    return np.maximum(0, 1 - np.abs(places[..., None] - np.arange(_SIDE))).astype(np.float32)


def _unit_rows(rows: NDArray) -> Signatures:
    flat = rows.reshape(len(rows), np.prod(rows.shape[1:]))
    return flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-6)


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
