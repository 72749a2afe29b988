"""The checks for extractors, and for the named arrays that they and rerankers give."""

import threading
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from lookalike_server.api import Arrays, ArraySource, Extractor, Features, Reason, RefusalError
from lookalike_server.engine.transfer.record_checks import Shape
from lookalike_server.extraction.arrays import extract_arrays
from lookalike_server.extraction.pipeline import SharedExtractor
from lookalike_server.testing import samples
from lookalike_server.testing.checklist import Checklist, given, require, require_same, require_same_from_threads


class ExtractorSubject:
    def __init__(self, make: Callable[[Mapping[str, Any]], Extractor], options: Mapping[str, Any]) -> None:
        self._make, self._options = make, options
        self.pictures = samples.ordinary_pictures()

    def fresh(self, **changed: object) -> SharedExtractor:
        shared = SharedExtractor(self._make({**self._options, **changed}), threading.Event())
        shared.load()
        return shared

    @cached_property
    def shared(self) -> SharedExtractor:
        return self.fresh()

    @cached_property
    def features(self) -> list[Features]:
        return [self.shared.extract(picture) for picture in self.pictures]


CHECKS: Checklist[ExtractorSubject] = Checklist()


@CHECKS.check(
    "`extract` gives Features with a finite vector of one dimension, and just the regions and arrays that it declares.",
    "Return Features(vector), flattened with `ravel()`. Region weights sum to 1, and boxes are fractions, from 0 to 1.",
)
def valid_features(subject: ExtractorSubject) -> None:
    for features in subject.features:
        if features.regions is not None:
            boxes = features.regions.boxes
            inside = boxes.min() >= 0 and boxes.max() <= 1 + 1e-6 and (boxes[:, :2] <= boxes[:, 2:]).all()
            require(inside, f"These are not left, top, right and bottom within the picture: {boxes.tolist()}.")


@CHECKS.check(
    "Every picture gives vectors of the same length.",
    "Resize the picture to a fixed size, or give a histogram fixed bins (`minlength` in `numpy.bincount`).",
)
def fixed_length(subject: ExtractorSubject) -> None:
    shapes = {Shape.of(features) for features in subject.features}
    require(len(shapes) == 1, f"The vector's and the regions' lengths were {sorted(map(tuple, shapes))}.")


@CHECKS.check(
    "Flat pictures, and any from 1 to 512 pixels a side, give finite features of the usual length.",
    "Enlarge pictures that are too small, and guard divisions by a spread or a norm. `unit` leaves zeros as they are.",
)
def odd_pictures(subject: ExtractorSubject) -> None:
    usual = Shape.of(subject.features[0])
    for case, picture in samples.odd_pictures().items():
        with given(case):
            shape = Shape.of(subject.shared.extract(picture))
            require(shape == usual, f"The lengths were {tuple(shape)}, not {tuple(usual)}.")


@CHECKS.check(
    "A picture gives the same features each time, also after a restart.",
    "Seed whatever is random, with `numpy.random.default_rng(0)` where it is used, and put networks in `eval()` mode.",
)
def repeatable(subject: ExtractorSubject) -> None:
    restarted = subject.fresh()
    for _ in range(2):
        require_same(subject.features[0], restarted.extract(subject.pictures[0]), "One picture's features")


@CHECKS.check(
    "A picture's features do not depend on the pictures before it.",
    "Keep no running statistics or buffers between calls. Learn from a collection in a ranker's Model.",
)
def order_free(subject: ExtractorSubject) -> None:
    backwards = [subject.shared.extract(picture) for picture in reversed(subject.pictures)]
    require_same(subject.features, backwards[::-1], "The features of pictures taken forwards and backwards")


@CHECKS.check(
    "Threads that share the extractor get the same features as one thread does.",
    "Keep the work of `extract` in local variables, not on `self`, or hold a lock around it.",
)
def thread_safe(subject: ExtractorSubject) -> None:
    require_same_from_threads(subject.shared.extract, subject.pictures[:4])


@CHECKS.check(
    "`extract` leaves the picture as it was.",
    "Work on `picture.copy()`. `thumbnail`, `paste` and drawing change a picture in place; `resize` does not.",
)
def inputs_unchanged(subject: ExtractorSubject) -> None:
    for picture in subject.pictures[:2]:
        subject.shared.extractor.extract(copy := picture.copy())
        require((copy.size, copy.tobytes()) == (picture.size, picture.tobytes()), "The picture was changed.")


@CHECKS.check(
    "A picture's vector is closer to that of a near copy than to those of most other pictures.",
    "Make the vector depend on what the picture shows, and change little when the picture does.",
)
def alike_is_closer(subject: ExtractorSubject) -> None:
    vectors = np.array([features.vector for features in subject.features])
    closer = 0
    for own, picture in enumerate(subject.pictures):
        distances = np.linalg.norm(vectors - subject.shared.extract(samples.near_copy(picture)).vector, axis=1)
        closer += int((distances > distances[own]).sum())
    pairs = len(vectors) * (len(vectors) - 1)
    require(closer >= 0.8 * pairs, f"The copy was closer in {closer} of {pairs} comparisons.")


@CHECKS.check(
    "With `reads_text`, a text gives a repeatable vector as long as a picture's. A long one may be refused.",
    "Define `extract_text`, and project into the pictures' space. For a text that is too long, raise RefusalError.",
)
def texts(subject: ExtractorSubject) -> None:
    if not subject.shared.extractor.reads_text:
        return
    for text in "a red door", "?", "赤いドア 🚪":
        with given(f"the text {text!r}"):
            vector, length = subject.shared.extract_text(text), len(subject.features[0].vector)
            require(len(vector) == length, f"The vector had {len(vector)} values, not {length}.")
            require_same(vector, subject.shared.extract_text(text), "One text's vectors")
    with given("a text of 200 words"):
        try:
            subject.shared.extract_text("door " * 200)
        except RefusalError as refusal:
            if refusal.reason == Reason.PLUGIN_FAILED:
                raise


@CHECKS.check(
    "`extract_arrays` gives the arrays that `extract` does.",
    "Make them in one function that both call, or leave `extract_arrays` out.",
)
def arrays_agree(subject: ExtractorSubject) -> None:
    if subject.shared.extractor.gives_arrays:
        alone = [extract_arrays(subject.shared.extractor, picture) for picture in subject.pictures]
        require_same([features.arrays for features in subject.features], alone, "The arrays of the two")


@CHECKS.check(
    "`extract_batch` gives what `extract` does, in order, whatever else is in the batch and from several threads.",
    "Pictures come in any sizes. Do not pad to the largest or normalise by the batch, and put networks in `eval()`.",
)
def batches_agree(subject: ExtractorSubject) -> None:
    if (size := subject.shared.batch_size) == 1:
        return
    extract_batch, odd = subject.shared.extractor.extract_batch, list(samples.odd_pictures().values())
    mixed = [picture for pair in zip(subject.pictures, reversed(odd), strict=False) for picture in pair]
    batches = [pictures[:size] for pictures in (subject.pictures, subject.pictures[:2], mixed)]
    for batch in batches:
        with given(f"a batch of {len(batch)}"):
            alone = [subject.shared.extract(picture) for picture in batch]
            require_same(alone, list(extract_batch([one.copy() for one in batch])), "The features of the two")
    require_same_from_threads(extract_batch, [subject.pictures[first:][: min(size, 3)] for first in range(3)])


@CHECKS.check(
    "The features depend on the contents of the files of `weights_options`, not on where they lie.",
    "Name the whole folder if files beside the weights are read too, and take nothing from the path.",
)
def weights_can_move(subject: ExtractorSubject) -> None:
    extractor = subject.shared.extractor
    for option in extractor.weights_options:
        if path := getattr(extractor.options, option):
            with TemporaryDirectory() as folder, given(f"`{option}` in another folder"):
                moved = Path(folder, Path(path).name)
                moved.symlink_to(Path(path).expanduser().absolute())
                features = subject.fresh(**{option: str(moved)}).extract(subject.pictures[0])
                require_same(subject.features[0], features, "One picture's features")


class ArraySubject:
    """`restart` makes the instance that another server would store the arrays with."""

    def __init__(self, source: ArraySource, restart: Callable[[], ArraySource]) -> None:
        self.extract = partial(extract_arrays, source)
        self.restart = restart
        self.pictures = samples.ordinary_pictures()

    @cached_property
    def arrays(self) -> list[Arrays]:
        return [self.extract(picture) for picture in self.pictures]


ARRAY_CHECKS: Checklist[ArraySubject] = Checklist()


@ARRAY_CHECKS.check(
    "`extract_arrays` gives just the arrays of `gives_arrays`, of finite numbers, also for flat and tiny pictures.",
    "Return a dict of NumPy arrays. Where a picture has nothing to describe, give an empty array.",
)
def valid_arrays(subject: ArraySubject) -> None:
    for case, picture in {"an ordinary picture": subject.pictures[0], **samples.odd_pictures()}.items():
        with given(case):
            subject.extract(picture)


@ARRAY_CHECKS.check(
    "A picture gives the same arrays each time, in any order, after a restart and whatever a reranker's options.",
    "Seed whatever is random, and keep nothing between calls. A reranker's stored arrays serve every search.",
)
def arrays_repeatable(subject: ArraySubject) -> None:
    restarted = subject.restart()
    backwards = [extract_arrays(restarted, picture) for picture in reversed(subject.pictures)]
    require_same(subject.arrays, backwards[::-1], "One picture's arrays")


@ARRAY_CHECKS.check(
    "Threads that share the plugin get the same arrays as one thread does.",
    "Keep the work of `extract_arrays` in local variables, not on `self`, or hold a lock around it.",
)
def arrays_thread_safe(subject: ArraySubject) -> None:
    require_same_from_threads(subject.extract, subject.pictures[:4])
