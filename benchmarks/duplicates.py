"""Measures duplicates: `python benchmarks/duplicates.py PHOTOS` for quality, or `--items N` for time."""

import argparse
import io
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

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
    arguments = parser.parse_args()
    if arguments.photos:
        quality(arguments.photos, arguments.planted, arguments.seed)
    else:
        groups, seconds = grouped(synthetic(arguments.items, arguments.seed))
        print(f"{arguments.items:,} items, {len(groups):,} groups: {seconds:.1f} s")


if __name__ == "__main__":
    main()
