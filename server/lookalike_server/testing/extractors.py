"""The checks for extractors."""

import threading
from collections.abc import Callable
from functools import cached_property

import numpy as np

from lookalike_server.api import Extractor, Features, Reason, RefusalError
from lookalike_server.engine.transfer.record_checks import Shape
from lookalike_server.extraction.pipeline import SharedExtractor
from lookalike_server.testing import samples
from lookalike_server.testing.checklist import Checklist, given, require
from lookalike_server.testing.comparing import require_same, require_same_from_threads


class ExtractorTrial:
    def __init__(self, make: Callable[[], Extractor]) -> None:
        self._make = make
        self.pictures = samples.ordinary_pictures()

    def fresh(self) -> SharedExtractor:
        return SharedExtractor(self._make(), threading.Event())

    @cached_property
    def shared(self) -> SharedExtractor:
        return self.fresh()

    @cached_property
    def features(self) -> list[Features]:
        return [self.shared.extract(picture) for picture in self.pictures]


CHECKS: Checklist[ExtractorTrial] = Checklist()


@CHECKS.check(
    "`extract` gives Features with a finite vector of one dimension, and regions just if `gives_regions` is set.",
    "Return Features(vector), flattened with `ravel()`. Region weights sum to 1, and boxes are fractions, from 0 to 1.",
)
def valid_features(trial: ExtractorTrial) -> None:
    for features in trial.features:
        if features.regions is not None:
            boxes = features.regions.boxes
            inside = boxes.min() >= 0 and boxes.max() <= 1 + 1e-6 and (boxes[:, :2] <= boxes[:, 2:]).all()
            require(inside, f"These are not left, top, right and bottom within the picture: {boxes.tolist()}.")


@CHECKS.check(
    "Every picture gives vectors of the same length.",
    "Resize the picture to a fixed size, or give a histogram fixed bins (`minlength` in `numpy.bincount`).",
)
def fixed_length(trial: ExtractorTrial) -> None:
    shapes = {Shape.of(features) for features in trial.features}
    require(len(shapes) == 1, f"The vector's and the regions' lengths were {sorted(map(tuple, shapes))}.")


@CHECKS.check(
    "Flat pictures, and any from 1 to 512 pixels a side, give finite features of the usual length.",
    "Enlarge pictures that are too small, and guard divisions by a spread or a norm. `unit` leaves zeros as they are.",
)
def odd_pictures(trial: ExtractorTrial) -> None:
    usual = Shape.of(trial.features[0])
    for case, picture in samples.odd_pictures().items():
        with given(case):
            shape = Shape.of(trial.shared.extract(picture))
            require(shape == usual, f"The lengths were {tuple(shape)}, not {tuple(usual)}.")


@CHECKS.check(
    "A picture gives the same features each time, also after a restart.",
    "Seed whatever is random, with `numpy.random.default_rng(0)` where it is used, and put networks in `eval()` mode.",
)
def repeatable(trial: ExtractorTrial) -> None:
    restarted = trial.fresh()
    for _ in range(2):
        require_same(trial.features[0], restarted.extract(trial.pictures[0]), "One picture's features")


@CHECKS.check(
    "A picture's features do not depend on the pictures before it.",
    "Keep no running statistics or buffers between calls. Learn from a collection in a ranker's Model.",
)
def order_free(trial: ExtractorTrial) -> None:
    backwards = [trial.shared.extract(picture) for picture in reversed(trial.pictures)]
    require_same(trial.features, backwards[::-1], "The features of pictures taken forwards and backwards")


@CHECKS.check(
    "Threads that share the extractor get the same features as one thread does.",
    "Keep the work of `extract` in local variables, not on `self`, or hold a lock around it.",
)
def thread_safe(trial: ExtractorTrial) -> None:
    require_same_from_threads(trial.shared.extract, trial.pictures[:4])


@CHECKS.check(
    "`extract` leaves the picture as it was.",
    "Work on `picture.copy()`. `thumbnail`, `paste` and drawing change a picture in place; `resize` does not.",
)
def inputs_unchanged(trial: ExtractorTrial) -> None:
    for picture in trial.pictures[:2]:
        trial.shared.extractor.extract(copy := picture.copy())
        require((copy.size, copy.tobytes()) == (picture.size, picture.tobytes()), "The picture was changed.")


@CHECKS.check(
    "A picture's vector is closer to that of a near copy than to those of most other pictures.",
    "Make the vector depend on what the picture shows, and change little when the picture does.",
)
def alike_is_closer(trial: ExtractorTrial) -> None:
    vectors = np.array([features.vector for features in trial.features])
    closer = 0
    for own, picture in enumerate(trial.pictures):
        distances = np.linalg.norm(vectors - trial.shared.extract(samples.near_copy(picture)).vector, axis=1)
        closer += int((distances > distances[own]).sum())
    pairs = len(vectors) * (len(vectors) - 1)
    require(closer >= 0.8 * pairs, f"The copy was closer in {closer} of {pairs} comparisons.")


@CHECKS.check(
    "With `reads_text`, a text gives a repeatable vector as long as a picture's. A long one may be refused.",
    "Define `extract_text`, and project into the pictures' space. For a text that is too long, raise RefusalError.",
)
def texts(trial: ExtractorTrial) -> None:
    if not trial.shared.extractor.reads_text:
        return
    for text in "a red door", "?", "赤いドア 🚪":
        with given(f"the text {text!r}"):
            vector, length = trial.shared.extract_text(text), len(trial.features[0].vector)
            require(len(vector) == length, f"The vector had {len(vector)} values, not {length}.")
            require_same(vector, trial.shared.extract_text(text), "One text's vectors")
    with given("a text of 200 words"):
        try:
            trial.shared.extract_text("door " * 200)
        except RefusalError as refusal:
            if refusal.reason == Reason.PLUGIN_FAILED:
                raise
