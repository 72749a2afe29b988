"""The checks for presets, which add and search through the real engine."""

from collections.abc import Sequence
from functools import cached_property

from lookalike_server.api import Preset
from lookalike_server.testing import samples
from lookalike_server.testing.bench import Bench, Content, example
from lookalike_server.testing.checklist import Checklist, given, require
from lookalike_server.testing.comparing import require_same


class PresetTrial:
    def __init__(self, bench: Bench, preset: Preset) -> None:
        self.bench = bench
        self.preset = preset
        self.contents: Sequence[Content] = (
            samples.ordinary_pictures() if preset.parts else list(samples.features_of(samples.themed(6), False).vectors)
        )

    @cached_property
    def collection(self) -> str:
        return self.bench.collection(self.preset.name, self.contents)

    def require_hits(self, collection: str, expected: int, content: Content) -> None:
        examples = [example(content), example(self.contents[1])]
        self.bench.require_hits(collection, expected, like=examples[:1])
        self.bench.require_hits(collection, expected, all_of=examples)


CHECKS: Checklist[PresetTrial] = Checklist()


@CHECKS.check(
    "Its extractors, measure and rankers are installed, and serve `like` and `all_of` together.",
    "Choose from `lookalike plugins`. At most one part gives regions, and one must if a measure or ranker needs them.",
)
def parts_fit(trial: PresetTrial) -> None:
    trial.require_hits(trial.collection, len(trial.contents), trial.contents[0])


@CHECKS.check(
    "A collection of any size, from none up, gives all its items as hits.",
    "Check its rankers and its measure by name, and mend or replace the one that fails.",
)
def tiny_collections(trial: PresetTrial) -> None:
    collection = trial.bench.collection(trial.preset.name)
    for size in range(3):
        with given(f"a collection of {size}"):
            trial.require_hits(collection, size, trial.contents[0])
        trial.bench.add(collection, trial.contents[size : size + 1])


@CHECKS.check(
    "Flat, tiny and thin pictures can be added and sought.",
    "Check its extractors and its measure by name, and mend or replace the one that fails.",
)
def odd_pictures(trial: PresetTrial) -> None:
    if not trial.preset.parts:
        return
    collection = trial.bench.collection(trial.preset.name, trial.contents[:1])
    for size, (case, picture) in enumerate(samples.odd_pictures().items(), 2):
        with given(case):
            trial.bench.add(collection, [picture])
            trial.bench.require_hits(collection, size, like=[example(picture)])


@CHECKS.check(
    "Two collections of the same items give the same scores.",
    "Seed whatever is random in its extractors, its measure and its rankers.",
)
def repeatable(trial: PresetTrial) -> None:
    collections = trial.collection, trial.bench.collection(trial.preset.name, trial.contents)
    first, second = (trial.bench.scores(name, like=[example(trial.contents[0])]) for name in collections)
    require_same(first, second, "The scores in the two collections")


@CHECKS.check(
    "By its features and its measure, most items are closer to themselves than to any other.",
    "Give some part a weight above 0, and choose a measure that suits the features and is higher for closer.",
)
def finds_itself(trial: PresetTrial) -> None:
    found = 0
    for number, content in enumerate(trial.contents):
        scores = trial.bench.scores(trial.collection, like=[example(content)], ranker="knn")
        found += scores.pop(number) > max(scores.values())
    require(2 * found > len(trial.contents), f"{found} of {len(trial.contents)} items found themselves first.")
