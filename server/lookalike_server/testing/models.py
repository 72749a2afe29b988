"""The checks for a ranker's models."""

import numpy as np

from lookalike_server.api import FeatureBatch, Model
from lookalike_server.testing import samples
from lookalike_server.testing.checklist import Checklist, given, require
from lookalike_server.testing.comparing import require_same, unchanged

CHECKS: Checklist[Model] = Checklist()


def _sample(model: Model, count: int = 40) -> FeatureBatch:
    return samples.features_of(samples.themed(count), model.uses_regions)


def _encodes(model: Model) -> bool:
    return type(model).encode is not Model.encode


@CHECKS.check(
    "A model's `fit` gives finite arrays by name, from as little as one item.",
    "Return a dict of arrays. Ask for no more clusters or components than there are items, and guard divisions.",
)
def model_fits(model: Model) -> None:
    for count in 40, 2, 1:
        with given(f"'{model.name}' fitted to {count} items"):
            for name, array in model.fit(_sample(model, count), count).items():
                require(np.isfinite(array).all(), f"'{name}' held NaN or infinity.")


@CHECKS.check("The same sample gives the same model.", "Seed whatever is random, inside `fit`.")
def model_repeatable(model: Model) -> None:
    require_same(model.fit(_sample(model), 40), model.fit(_sample(model), 40), f"Two fits of '{model.name}'")


@CHECKS.check(
    "`Model.encode` gives an item the same row alone as in any batch, since rows are cached.",
    "Take means and scales from the fitted arrays, not from the items being encoded.",
)
def model_batch_free(model: Model) -> None:
    if _encodes(model):
        arrays, items = model.fit(_sample(model), 40), _sample(model, 12)
        alone = np.concatenate([model.encode(arrays, items.take(np.array([place]))) for place in range(len(items))])
        require_same(model.encode(arrays, items), alone, f"The rows of '{model.name}' in a batch and one at a time")


@CHECKS.check("A model leaves its sample, arrays and items as they were.", "Write `x = x - y`, not `x -= y`.")
def model_inputs_unchanged(model: Model) -> None:
    with unchanged(sample := _sample(model), "fit"):
        arrays = model.fit(sample, 40)
    if _encodes(model):
        with unchanged([arrays, sample], "encode"):
            model.encode(arrays, sample)
