"""Finding a part: alone, among distractors, and what it costs as the collection grows."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks import markdown
from benchmarks.serving import serving
from benchmarks.timing import Timings
from lookalike import Client, Collection, Crop, Id, Record
from lookalike_plugins.patches.codes import PATCHES, Patches, with_header
from lookalike_server.evaluation import Estimate
from lookalike_server.evaluation.datasets import Dataset, read_dataset
from lookalike_server.evaluation.methods import Method
from lookalike_server.evaluation.metrics import average_precision
from lookalike_server.evaluation.protocols.crops import Crops

_FIGURES = {"mAP": "mAP", "mAP round 2": "After 2 rounds", "small": "Small", "small round 2": "Small, after 2"}
_ALL_BOXES, _MARKED_DEPTH, _THRESHOLDS = 1000, 300, (0.4, 0.5, 0.6, 0.7)
# A copy's features differ from its original's about as those of a photo that was saved again do.
_FLIPPED_BITS, _NOISE = 1 / 16, 0.01


def run(data: Path, copies: int, seed: int, other: str | None) -> None:
    """`other` is the `lookalike` command of another version, whose results are given beside ours."""
    markdown.paragraph("## Parts")
    logos, coco = (read_dataset(data / name).with_boxes("utf-8") for name in ("logos", "coco"))
    corel, rows, costs = read_dataset(data / "corel10k"), [], {}
    with ExitStack() as stack:
        for title, command in [*[("the other version", other)] * bool(other), ("ours", None)]:
            server = stack.enter_context(serving(force_index=True, command=command))
            client = stack.enter_context(Client(server.address))
            for name, dataset in ("coco", coco), ("logos", logos):
                (collection := client.create_collection(name, "dino")).add(dataset.items.values()).raise_for_failures()
                rows.append([f"{name}, {title}", *_quality(collection, dataset, seed)])
                if command is None:
                    _similarities_and_marks(collection, dataset, seed)
        collection.add(corel.items.values()).raise_for_failures()
        for grown in False, True:
            if grown:
                import_copies(collection, corel, copies, seed)
            size = f"{collection.count():,}"
            costs[size] = _costs(collection, logos, seed)
            rows.append([f"logos among {size}", *_quality(collection, logos, seed)])
        markdown.table(["", *_FIGURES.values()], rows)
        cases = next(iter(costs.values()))
        markdown.table(["Median ms", *costs], [[case, *(f"{ms[case]:.1f}" for ms in costs.values())] for case in cases])
        markdown.paragraph(f"The server's memory peaked at {server.peak_mb:.0f} MB.")


def _quality(collection: Collection, dataset: Dataset, seed: int) -> list[str]:
    """Over as many hits as the dataset has items, so among distractors it is a lower bound."""
    collection.wait_until_ready()
    protocol = Crops(dataset, Crops.default_rounds, 0, False, seed)
    drawn = protocol.draw(_ALL_BOXES, np.random.default_rng(seed))
    trials = [protocol.trial(collection, Method("auto"), query).figures for query in drawn]
    return [markdown.with_error(Estimate.of([each[name] for each in trials if name in each])) for name in _FIGURES]


def _similarities_and_marks(collection: Collection, dataset: Dataset, seed: int) -> None:
    """The first three right hits are marked, and mAP is taken over the pictures that are left."""
    protocol, kept, precisions, overlaps = Crops(dataset, 0, 0, False, seed), [], [], []
    boxes = {(box.id, box.label): box.edges for box in dataset.boxes}
    for source, label, place in protocol.draw(_ALL_BOXES, np.random.default_rng(seed)):
        right = {each for each, labels in dataset.labels.items() if label in labels} - {source}
        like, depth = Crop(Id(source), dataset.boxes[int(place)].edges), min(len(dataset.items), _MARKED_DEPTH)
        hits = collection.search(like=like, limit=depth)
        kept += [(hit.similarity, hit.id in right) for hit in hits]
        marked = [hit.id for hit in hits if (hit.id, label) in boxes][: min(3, len(right) - 1)]
        orders = [
            hits,
            *(
                collection.search(like=like, limit=depth, relevant=marks)
                for marks in (marked, [Crop(Id(each), boxes[each, label]) for each in marked])
            ),
        ]
        left = ([hit.id in right for hit in order if hit.id not in marked] for order in orders)
        precisions.append([average_precision(each, len(right) - len(marked), depth) for each in left])
        for hit in collection.search(like=like, explain=True):
            if own := [box.edges for box in dataset.boxes if box[:2] == (hit.id, label)]:
                x, y = np.reshape(hit.matches[0].box, (2, 2)).mean(axis=0)
                overlaps.append(any(left <= x <= right and top <= y <= bottom for left, top, right, bottom in own))
    before, whole, boxed = np.array(precisions).T
    gains = (markdown.with_error(Estimate.of(each.tolist())) for each in (whole - before, boxed - before))
    similarities, are_right = np.array(kept).T
    passing = {least: are_right[similarities >= least] for least in _THRESHOLDS}
    shares = (f"{each.mean():.2f} of {len(each) / len(before):.1f} from {least}" for least, each in passing.items())
    markdown.paragraph(
        f"{dataset.path.parent.name}: three marks add {next(gains)} to mAP, and with boxes {next(gains)}. "
        f"The share of hits that are right, by similarity: {', '.join(shares)}. "
        f"The box's centre is on the thing in {np.mean(overlaps):.2f} of right hits."
    )


def _costs(collection: Collection, logos: Dataset, seed: int) -> dict[str, float]:
    """The cases take turns. Each has pictures of its own, since alignments of keypoints are remembered."""
    timings: dict[str, Timings] = defaultdict(Timings)
    boxes = list({box.id: box for box in logos.boxes}.values())
    boxes = [boxes[place] for place in np.random.default_rng(seed).permutation(len(boxes))]
    collection.search(like=Crop(Id(boxes[0].id), boxes[0].edges))
    collection.search(all_of=[Id(box.id) for box in boxes[:2]])
    collection.wait_until_ready()
    for group in zip(*[iter(boxes)] * 7, strict=False):
        stored, files = [Id(box.id) for box in group], [Path(str(logos.items[box.id].image)) for box in group]
        crops = [Crop(each, box.edges) for each, box in zip(stored, group, strict=True)]
        timings["A whole picture, by id"].time(collection.search, like=stored[0])
        timings["A crop, by id"].time(collection.search, like=crops[1])
        timings["A whole picture, uploaded"].time(collection.search, like=files[2])
        timings["A crop, uploaded"].time(collection.search, like=Crop(files[3], group[3].edges))
        for title, example in ("a whole picture", stored[4]), ("a crop", crops[5]):
            with collection.session(like=example) as session:
                marks = session.suggestions
                timings[f"A round of 10 marks on {title}"].time(session.feedback, marks[:5], marks[5:])
                if example is crops[5]:
                    timings["A further mark with a box"].time(
                        session.feedback, Crop(session.suggestions[0], (0, 0, 0.5, 0.5))
                    )
        timings["`all_of` two pictures, by id"].time(collection.search, all_of=stored[5:])
        timings["`all_of` two crops, by id"].time(collection.search, all_of=crops[5:])
    return {case: timing.median for case, timing in timings.items()}


def import_copies(collection: Collection, originals: Dataset, copies: int, seed: int) -> None:
    """Altering stored features takes a tenth of the time that extracting them from altered pixels would."""
    pages, random = list(collection.export()), np.random.default_rng(seed)
    records = [record for page in pages for record in page.records if record.item.id in originals.items]

    def altered() -> Iterator[Record]:
        for copy in range(copies):
            for record in records:
                message = record.to_message()
                message.item.id += f"/{copy}"
                message.item.digest = random.bytes(len(message.item.digest))
                vector = np.frombuffer(message.item.vector, "<f4")
                message.item.vector = (vector + random.normal(0, _NOISE, len(vector))).astype("<f4").tobytes()
                array = message.arrays[PATCHES]
                patches = Patches.of(np.frombuffer(array.data, np.uint8).reshape(array.shape))
                assert patches is not None
                noise = random.integers(0, 256, (int(-np.log2(_FLIPPED_BITS)), *patches.bits.shape), np.uint8)
                array.data = with_header(patches.bits ^ np.bitwise_and.reduce(noise), patches.grid).tobytes()
                yield Record.from_message(message)

    collection.import_records(altered(), pages[0].spec.fingerprint).raise_for_failures()
