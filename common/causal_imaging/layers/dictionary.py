"""Class-wise dictionaries of factors, and their builder."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

_DESCRIPTION_BYTES = 120


class FactorDictionary(nn.Module):
    """Prototypes of each class's factors. They are buffers, so they travel with the weights and are not trained.

    Calling it returns all classes' entries in order, (classes × entries, factor_width).
    """

    prototypes: Tensor
    description_bytes: Tensor

    def __init__(self, classes: int, entries: int = 8, factor_width: int = 32) -> None:
        super().__init__()
        self.register_buffer("prototypes", torch.zeros(classes, entries, factor_width))
        self.register_buffer("description_bytes", torch.zeros(classes, entries, _DESCRIPTION_BYTES, dtype=torch.uint8))

    def forward(self) -> Tensor:
        return self.prototypes.flatten(0, 1)

    def fit(
        self, factors: ArrayLike, classes: ArrayLike, describe: Callable[[NDArray[np.intp]], str] | None = None
    ) -> None:
        """Build the entries by k-means within each class. Pass training cases only.

        Args:
            factors: (cases, any width). Columns are standardised, then padded or reduced by PCA to `factor_width`.
            classes: each case's class index.
            describe: given the row numbers of an entry's cases, returns a few words on it for reports.
        """
        from sklearn.cluster import KMeans  # slow to import, and prediction never needs it

        class_count, entry_count, width = self.prototypes.shape
        points, classes = _standardise(np.asarray(factors, dtype=np.float64), width), np.asarray(classes)
        for index in range(class_count):
            rows = np.flatnonzero(classes == index)
            if not len(rows):
                raise ValueError(f"Class {index} has no case to build its dictionary from.")
            clusters = min(entry_count, len(np.unique(points[rows].round(6), axis=0)))
            membership = KMeans(clusters, n_init=4, random_state=0).fit_predict(points[rows])
            for entry in range(entry_count):
                members = rows[membership == entry % clusters]  # a class with few cases repeats its entries
                self.prototypes[index, entry] = torch.from_numpy(points[members].mean(0))
                text = (describe(members) if describe else "").encode()[:_DESCRIPTION_BYTES]
                self.description_bytes[index, entry] = torch.tensor(list(text.ljust(_DESCRIPTION_BYTES)))

    def descriptions(self) -> list[str]:
        """One text per entry, in the order of the entries."""
        return [
            bytes(row).decode(errors="ignore").strip(" \0") for row in self.description_bytes.flatten(0, 1).tolist()
        ]


def _standardise(factors: NDArray[np.float64], width: int) -> NDArray[np.float64]:
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    points = StandardScaler().fit_transform(factors)
    if points.shape[1] > width:
        points = PCA(min(width, len(points)), svd_solver="full").fit_transform(points)
        points /= max(points.std(), 1e-6)
    return np.pad(points, ((0, 0), (0, width - points.shape[1])))
