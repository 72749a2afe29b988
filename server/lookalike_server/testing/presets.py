"""The checks for presets, which add and search through the real engine."""

from collections.abc import Sequence
from functools import cached_property

from lookalike_server.api import Preset
from lookalike_server.testing import samples
from lookalike_server.testing.checklist import Checklist, given, require, require_same
from lookalike_server.testing.sandbox import Content, Sandbox, example


class PresetSubject:
    def __init__(self, sandbox: Sandbox, preset: Preset) -> None:
        self.sandbox = sandbox
        self.preset = preset
        self.contents: Sequence[Content] = samples.ordinary_pictures() if preset.parts else samples.vectors(6)

    @cached_property
    def collection(self) -> str:
        return self.sandbox.collection(self.preset.name, self.contents)

    def require_hits(self, collection: str, expected: int, content: Content) -> None:
        examples = [example(content), example(self.contents[1])]
        self.sandbox.require_hits(collection, expected, like=examples[:1])
        self.sandbox.require_hits(collection, expected, all_of=examples)


CHECKS: Checklist[PresetSubject] = Checklist()


@CHECKS.check(
    "Its extractors, measure, rankers and rerankers are installed, and serve `like` and `all_of` together.",
    "Choose from `lookalike plugins`. At most one part gives regions, and one must if a measure or ranker needs them.",
)
def parts_fit(subject: PresetSubject) -> None:
    subject.require_hits(subject.collection, len(subject.contents), subject.contents[0])


@CHECKS.check(
    "A collection of any size, from none up, gives all its items as hits.",
    "Check its rankers, its rerankers and its measure by name, and mend or replace the one that fails.",
)
def tiny_collections(subject: PresetSubject) -> None:
    collection = subject.sandbox.collection(subject.preset.name)
    for size in range(3):
        with given(f"a collection of {size}"):
            subject.require_hits(collection, size, subject.contents[0])
        subject.sandbox.add(collection, subject.contents[size : size + 1])


@CHECKS.check(
    "Flat, tiny and thin pictures can be added and sought.",
    "Check its extractors, its rerankers and its measure by name, and mend or replace the one that fails.",
)
def odd_pictures(subject: PresetSubject) -> None:
    if not subject.preset.parts:
        return
    collection = subject.sandbox.collection(subject.preset.name, subject.contents[:1])
    for size, (case, picture) in enumerate(samples.odd_pictures().items(), 2):
        with given(case):
            subject.sandbox.add(collection, [picture])
            subject.sandbox.require_hits(collection, size, like=[example(picture)])


@CHECKS.check(
    "Two collections of the same items give the same scores.",
    "Seed whatever is random in its extractors, its measure, its rankers and its rerankers.",
)
def repeatable(subject: PresetSubject) -> None:
    collections = subject.collection, subject.sandbox.collection(subject.preset.name, subject.contents)
    first, second = (subject.sandbox.scores(name, like=[example(subject.contents[0])]) for name in collections)
    require_same(first, second, "The scores in the two collections")


@CHECKS.check(
    "By its features and its measure, most items are closer to themselves than to any other.",
    "Give some part a weight above 0, and choose a measure that suits the features and is higher for closer.",
)
def finds_itself(subject: PresetSubject) -> None:
    found = 0
    for number, content in enumerate(subject.contents):
        scores = subject.sandbox.scores(subject.collection, like=[example(content)], ranker="knn")
        found += scores.pop(number) > max(scores.values())
    require(2 * found > len(subject.contents), f"{found} of {len(subject.contents)} items found themselves first.")
