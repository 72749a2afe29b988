"""Fixed offsets and scales, which make a descriptor fit for comparing by cosine."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Self

import numpy as np

from lookalike_server.api import Floats

# Written by scripts/calibrate_classic.py. A new file needs a new version of the extractors.
FILE = files(__package__) / "calibration.npz"


@dataclass(frozen=True, eq=False)
class Calibration:
    """mean: (features,). axes: (features, dimensions)."""

    mean: Floats
    axes: Floats

    @classmethod
    def fit(cls, samples: Floats, dimensions: int, ridge: float) -> Self:
        """The principal axes of (samples, features), scaled so that the samples' mean squared length is 1.

        Each is divided by √(its variance + ridge × the mean variance). So the strong axes, which many features
        repeat, are evened out, and the weak ones, which are mostly noise, stay weak.
        """
        variances, axes = np.linalg.eigh(np.cov(samples.T))
        floor = ridge * variances.mean()
        variances, axes = variances[::-1][:dimensions], axes[:, ::-1][:, :dimensions]
        # An eigenvector's sign is arbitrary, and differs between builds of LAPACK.
        axes = axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(dimensions)])
        scales = 1 / (variances + floor)
        return cls(samples.mean(0), axes * np.sqrt(scales / (scales @ variances)))

    @classmethod
    def read(cls, extractor: str) -> Self:
        with FILE.open("rb") as file, np.load(file) as arrays:
            return cls(*(arrays[f"{extractor}.{part}"].astype(np.float64) for part in ("mean", "axes")))

    def apply(self, features: Floats) -> Floats:
        return (features - self.mean) @ self.axes


def signed_root(features: Floats) -> Floats:
    """Keeps a few large bins or energies from outweighing the rest."""
    return np.asarray(np.sign(features) * np.sqrt(np.abs(features)))
