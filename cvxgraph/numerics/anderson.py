"""Anderson acceleration of a fixed-point iteration x -> g(x)."""

import numpy as np
from scipy.linalg import lapack

from cvxgraph._typing import Array


class Anderson:
    """Proposes the affine combination of recent images g(x) that minimises the residual g(x) - x.

    The history may be stored in single precision, which halves the cost. It only determines a
    correction to the image, so that does not limit accuracy.
    """

    def __init__(self, size: int, memory: int, dtype: type = float) -> None:
        # Differences of successive g(x), and of successive g(x) - x, the latter of unit length.
        self.images: Array = np.empty((memory, size), dtype)
        self.residuals = np.empty_like(self.images)
        self.gram, self.lengths, self.overlaps = np.empty((memory, memory)), *np.zeros((2, memory))
        self.reset()

    def reset(self) -> None:
        """Clear the history, after a rejected proposal or a change of the map."""
        self.count = 0
        self.last: tuple[Array, Array] | None = None

    def propose(self, point: Array, image: Array) -> Array:
        """The next point to try, which is `image` while the history is empty."""
        return self.extrapolate(image, image - point)

    def extrapolate(self, image: Array, residual: Array) -> Array:
        """As `propose`, given the image and its difference from the point."""
        last, self.last = self.last, (image, residual)
        if last is None:
            return image
        slot = self.count % len(self.gram)
        self.count += 1
        used = min(self.count, len(self.gram))
        images, residuals, lengths = self.images[:used], self.residuals[:used], self.lengths[:used]
        change, size = residual - last[1], residual @ residual
        lengths[slot] = length = np.sqrt(change @ change + 1e-20 * size) + 1e-150
        np.multiply(change, 1 / length, out=residuals[slot], casting="same_kind")
        np.multiply(image - last[0], 1 / length, out=images[slot], casting="same_kind")
        overlaps = (residuals @ residuals[slot]) * lengths * length
        self.gram[slot, :used] = self.gram[:used, slot] = overlaps
        # The residual changed by the newest difference, so update its inner products in place.
        self.overlaps[:used] += overlaps
        self.overlaps[slot] = change @ residual
        gram = self.gram[:used, :used]
        # The ridge bounds the coefficients if the iteration drifts at a constant rate.
        ridge = 1e-10 * gram.trace() + 1e-8 * size + 1e-300
        mix = lapack.dgesv(gram + ridge * np.eye(used), self.overlaps[:used])[2] * lengths
        return image - mix.astype(images.dtype) @ images
