"""Measures duplicates: `python benchmarks/duplicates.py PHOTOS [--edited]` for quality, or `--items N` for time."""

import argparse
import io
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

import lookalike
from lookalike_server import embedded
from lookalike_server.api import CollectionSpec, Features, Item, PictureInfo, Record
from lookalike_server.api.signatures import copies_of
from lookalike_server.engine.duplicates.listing import find_groups
from lookalike_server.engine.engine import Engine
from lookalike_server.extraction.decoding import Decoder, encode_working_copy
from lookalike_server.settings import Settings

DECODER = Decoder(1 << 30, 1 << 30, 1 << 30)
FEATURES = Features(np.ones(1, np.float32))


def saved(picture, kind="JPEG", quality=90):
    buffer = io.BytesIO()
    picture.save(buffer, kind, quality=quality)
    return buffer.getvalue()


def scaled(picture, scale):
    return picture.resize((round(picture.width * scale), round(picture.height * scale)), Image.Resampling.LANCZOS)


def zoomed(picture, share):
    margins = np.array(picture.size) * share / 2
    return picture.resize(picture.size, Image.Resampling.LANCZOS, (*margins, *(picture.size - margins)))


def shifted(picture, share):
    padded = np.pad(picture, ((0, 0), (round(picture.width * share), 0), (0, 0)), "reflect")
    return Image.fromarray(padded[:, : picture.width])


def patched(picture, share):
    (width, height), changed = picture.size, picture.copy()
    left, top, side = width // 3, height // 2, round(width * share)
    changed.paste(picture.crop((left, top, left + side, top + side)), (width // 2, height // 3))
    return changed


VARIANTS = {
    "half size, JPEG 60": lambda p: saved(scaled(p, 0.5), quality=60),
    "third size, JPEG 75": lambda p: saved(scaled(p, 1 / 3), quality=75),
    "JPEG 30": lambda p: saved(p, quality=30),
    "WebP 75": lambda p: saved(p, "WEBP", 75),
    "JPEG 100": lambda p: saved(p, quality=100),
    "PNG": lambda p: saved(p, "PNG"),
    "double size, JPEG 90": lambda p: saved(scaled(p, 2)),
    "shifted 1%": lambda p: saved(shifted(p, 0.01)),
    "zoomed 2%": lambda p: saved(zoomed(p, 0.02)),
    "patch of 5% of the width moved": lambda p: saved(patched(p, 0.05)),
    "black and white": lambda p: saved(p.convert("L")),
}


def cropped(picture, random):
    """Keeps from 30% to 90% of the area. A quarter are enlarged to the width that the photo had."""
    size = picture.size * random.uniform(0.55, 0.95, 2)
    corner = random.random(2) * (picture.size - size)
    crop = picture.crop((*corner, *(corner + size)))
    return scaled(crop, picture.width / crop.width) if random.random() < 0.25 else crop


def straightened(picture, random):
    """By 1 to 10 degrees. The corners are filled, in the same frame or a larger one, or are cropped away."""
    angle, way = random.uniform(1, 10) * random.choice([-1, 1]), random.integers(3)
    turned = picture.rotate(angle, Image.Resampling.BICUBIC, way == 1, fillcolor=str(random.choice(["black", "white"])))
    return zoomed(turned, abs(angle) / 42) if way == 2 else turned


def captioned(picture, random):
    """Plain or outlined text, text on a bar, or text in a new margin."""
    words = " ".join(random.choice(["Summer", "2019", "our trip", "SALE", "(c) Studio", "Hello", "wow!"], 2))
    size, way = round(picture.height * random.uniform(0.07, 0.14)), random.integers(4)
    changed = ImageOps.expand(picture, (0, 0, 0, 2 * size if way == 3 else 0), "white")
    y = changed.height - size if way == 3 else random.choice([size, picture.height // 2, picture.height - size])
    draw, colour = ImageDraw.Draw(changed), "black" if way == 3 else str(random.choice(["white", "yellow", "red"]))
    if way == 2:
        draw.rectangle((0, y - size, picture.width, y + size), "black")
    font = ImageFont.load_default(size)
    draw.text((picture.width / 2, y), words, colour, font, "mm", stroke_width=int(way == 1), stroke_fill="black")
    return changed


def recoloured(picture, random):
    """Another hue, white balance, tone curve or saturation, or sepia."""
    match random.integers(5):
        case 0:
            hue, *rest = picture.convert("HSV").split()
            step = int(random.integers(15, 240))
            return Image.merge("HSV", (hue.point(lambda value: (value + step) % 256), *rest)).convert("RGB")
        case 1:
            return Image.fromarray((picture * random.permutation([0.75, 1, 1.25])).clip(0, 255).astype(np.uint8))
        case 2:
            gamma = random.choice([0.6, 0.75, 1.3, 1.6])
            return picture.point(lambda value: 255 * (value / 255) ** gamma)
        case 3:
            return ImageEnhance.Contrast(ImageEnhance.Color(picture).enhance(1.6)).enhance(1.25)
    return ImageOps.colorize(picture.convert("L"), "#2b1a0a", "#fff0d0")


def combined(picture, random):
    for place in np.sort(random.permutation(len(SINGLE_EDITS))[: random.integers(2, 4)]):
        picture = list(SINGLE_EDITS.values())[place](picture, random)
    return picture


SINGLE_EDITS = {
    "cropped": cropped,
    "mirrored": lambda p, _: ImageOps.mirror(p),
    "turned": lambda p, random: p.rotate(90 * random.integers(1, 4), expand=True),
    "straightened": straightened,
    "recoloured": recoloured,
    "black and white": lambda p, _: p.convert("L").convert("RGB"),
    "captioned": captioned,
}
EDITS = {**SINGLE_EDITS, "two or three of these": combined}


def panned(picture, random):
    shift = round(picture.width * random.uniform(0.01, 0.1))
    return picture.crop((shift, 0, *picture.size)), picture.crop((0, 0, picture.width - shift, picture.height))


def with_movement(picture, random):
    """A figure of 6% to 20% of the width moves by a third of that, and the camera zooms in."""
    side = round(picture.width * random.uniform(0.06, 0.2))
    figure, mask = ImageOps.flip(picture).resize((side, side)), Image.new("L", (side, side))
    ImageDraw.Draw(mask).ellipse((side // 5, 0, side - side // 5, side), 255)
    x, y = (random.uniform(0.2, 0.6, 2) * picture.size).astype(int).tolist()
    first, second = picture.copy(), picture.copy()
    first.paste(figure, (x, y), mask)
    second.paste(figure, (x + side // 3, y), mask)
    return first, zoomed(second, 0.1)


def with_parallax(picture, random):
    """The nearest third shifts by 1% to 3% of the width, and the camera zooms in."""
    second, near = picture.copy(), (0, picture.height * 2 // 3, *picture.size)
    second.paste(shifted(picture, random.uniform(0.01, 0.03)).crop(near), near)
    return picture, zoomed(second, 0.1)


def closer(picture, random):
    """The lens zooms in by 1.5 to 2 times, and nothing else changes."""
    scale = 1 / random.uniform(1.5, 2)
    return scaled(picture, scale), scaled(zoomed(picture, 1 - scale), scale)


SHOTS = {"panned": panned, "closer": closer, "movement": with_movement, "parallax": with_parallax}


def shared(picture, random):
    """Half are resized. All are saved again."""
    scale = random.uniform(0.6, 1.3) if random.random() < 0.5 else 1
    return saved(scaled(picture, scale), quality=int(random.integers(60, 93)))


def edited_files(files, random):
    """Two edits of each photo, named SOURCE|EDIT."""
    for number, (name, file) in enumerate(files.items()):
        with Image.open(file) as picture:
            for edit in (list(EDITS)[(number + step) % len(EDITS)] for step in (0, 3)):
                yield f"{name}|{edit}", shared(EDITS[edit](picture.convert("RGB"), random), random)


def shot_files(files, random):
    """Two simulated shots of each photo's scene, with no capture times."""
    for number, (name, file) in enumerate(files.items()):
        kind = list(SHOTS)[number % len(SHOTS)]
        with Image.open(file) as picture:
            for place, shot in enumerate(SHOTS[kind](picture.convert("RGB"), random)):
                yield f"{name} {place} {kind}", saved(shot)


def edit_quality(folder, planted, seed, preset, data):
    """Through the server. A `data` folder keeps the photos' embeddings for the next run."""
    random = np.random.default_rng(seed)
    files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*.jpg"))}
    names = random.permutation(list(files)).tolist()
    edits = dict(edited_files({name: files[name] for name in names[:planted]}, random))
    shots = dict(shot_files({name: files[name] for name in names[planted : planted + planted // 2]}, random))
    with tempfile.TemporaryDirectory() as scratch, embedded(data or scratch) as client:
        photos = client.create_collection("photos", preset, exist_ok=True)
        photos.delete(where={"planted": {"$in": ["edit", "shot"]}})
        photos.add(lookalike.Item(name, image=file) for name, file in files.items()).raise_for_failures()
        groups = groups_with(photos, edits, "edit", None)
        joined = Counter(group[0].split()[-1] for group in groups_with(photos, shots, "shot", {"planted": "shot"}))
    report_edits(groups, edits)
    print(f"Groups among {len(shots) // 2} pairs of shots:", dict(joined))


def groups_with(photos, files, label, where):
    photos.add(lookalike.Item(name, files[name], metadata={"planted": label}) for name in files).raise_for_failures()
    photos.wait_until_ready()
    started = time.process_time()
    groups = [[item.id for item in group.items] for group in photos.duplicates(where, edited=True)]
    print(f"{photos.count(where):,} items in {time.process_time() - started:.1f} s of CPU.")
    return groups


def report_edits(groups, edits):
    best = {name: group[0] for group in groups for name in group}
    for edit in [*EDITS, ""] if edits else []:
        pairs = [(name, name.partition("|")[0]) for name in edits if name.endswith(edit)]
        joined = [best[name] == source for name, source in pairs if best.get(name, 0) == best.get(source, 1)]
        print(f"{edit or 'all':24} grouped {len(joined) / len(pairs):7.1%}   the source is best {np.mean(joined):7.1%}")
    mixed = [group for group in groups if len({name.partition("|")[0] for name in group}) > 1]
    print(f"{len(mixed)} of {len(groups):,} groups have different files:", mixed)


def record(name, data):
    decoded = DECODER.decode(data, inspect=True)
    item = Item(name, hash(data).to_bytes(8, signed=True), picture=decoded.info)
    return Record(item, FEATURES, encode_working_copy(decoded.picture))


def grouped(batches):
    """The groups' ids, and the CPU seconds that finding them took in a real store."""
    with tempfile.TemporaryDirectory() as folder, closing(Engine(Settings(data=Path(folder)))) as engine:
        backend = engine._backend
        backend.create("c", CollectionSpec("vectors", "vectors", "cosine"))
        for batch in batches:
            with backend.write("c") as transaction:
                transaction.put(batch)
        with backend.view("c") as view:
            started = time.process_time()
            groups = find_groups(view, None)
            return [[name for name, _ in group.members] for group in groups], time.process_time() - started


def quality(folder, planted, seed):
    files = sorted(folder.rglob("*.jpg"))
    records = [record(str(file), file.read_bytes()) for file in files]
    pictures = [each.item.picture for each in records]
    chosen = np.random.default_rng(seed).permutation(len(files))[:planted].tolist()
    known, strangers = dict.fromkeys(VARIANTS, 0), 0
    for number, n in enumerate(chosen):
        for variant, make in VARIANTS.items():
            with Image.open(files[n]) as picture:
                records.append(record(f"{files[n]}|{variant}", make(picture.convert("RGB"))))
            known[variant] += len(copies_of(records[-1].item.picture, [pictures[n]]))
        if number < 100:
            strangers += len(set(copies_of(records[-len(VARIANTS)].item.picture, pictures).tolist()) - {n})
    groups, seconds = grouped([records[::-1]])
    label = {name: group[0] for group in groups for name in group}
    for variant in VARIANTS:
        joined = sum(label.get(str(files[n]), 0) == label.get(f"{files[n]}|{variant}", 1) for n in chosen)
        print(f"{variant:32} signature {known[variant] / planted:7.1%}   grouped {joined / planted:7.1%}")
    best = Counter(label.get(str(files[n]), "").partition("|")[2] or "the original" for n in chosen)
    print("The best of the original's group:", dict(best))
    print(f"{len(records):,} items in {seconds:.1f} s. Other photos that 100 copies' signatures matched: {strangers}.")
    print("Groups of different files:", [g for g in groups if len({name.partition("|")[0] for name in g}) > 1])


def synthetic(count, seed):
    """Signatures with a photo's falling spectrum. Of each 100: a copy, a repeated file, a flat picture and a form."""
    random = np.random.default_rng(seed)
    waves = np.cos(np.outer(np.arange(16), np.arange(16) + 0.5) * np.pi / 16)
    basis = np.kron(waves, waves) * (25 / (1 + np.add.outer(np.arange(16), np.arange(16))) ** 1.2).reshape(-1, 1)
    form = random.normal(size=256) @ basis
    for start in range(0, count, 10_000):
        luma = 128 + random.normal(size=(10_000, 256)) @ basis
        luma[1::100] = luma[::100] + random.normal(0, 0.8, (100, 256))
        luma[2::100], luma[3::100], luma[4::100] = 128 - form, 0, 128 + form + random.normal(0, 2, (100, 256))
        rows = np.pad(luma.clip(0, 255).round(), ((0, 0), (0, 32)), constant_values=128).astype(np.uint8)
        pictures = (PictureInfo(640, 480, "JPEG", row.tobytes()) for row in rows)
        yield [
            Record(Item(f"{n:08}", (2 if n % 100 == 2 else n).to_bytes(32), picture=picture), FEATURES)
            for n, picture in enumerate(pictures, start)
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?")
    parser.add_argument("--planted", type=int, default=500)
    parser.add_argument("--items", type=int, default=100_000, help="a multiple of 10,000")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--edited", action="store_true", help="plant edits in place of copies")
    parser.add_argument("--preset", default="dino", help="for --edited")
    parser.add_argument("--data", type=Path, help="for --edited: a data folder to keep PHOTOS in between runs")
    arguments = parser.parse_args()
    if arguments.photos and arguments.edited:
        edit_quality(arguments.photos, arguments.planted, arguments.seed, arguments.preset, arguments.data)
    elif arguments.photos:
        quality(arguments.photos, arguments.planted, arguments.seed)
    else:
        groups, seconds = grouped(synthetic(arguments.items, arguments.seed))
        print(f"{arguments.items:,} items, {len(groups):,} groups: {seconds:.1f} s")


if __name__ == "__main__":
    main()
