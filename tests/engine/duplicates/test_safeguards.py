"""Someone who keeps only the best of each group loses nothing."""

import io
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageFont

from lookalike import Item
from lookalike_server.extraction import decoding
from tests.engine.duplicates.test_duplicates import groups, jpeg, page, scene
from tests.support.making import encoded, ids, picture

SMALL = 120, 80


@pytest.fixture
def uninspected(monkeypatch):
    """Pictures are stored as version 0.1 stored them."""
    monkeypatch.setattr(decoding, "traits_of", lambda *_: None)


@pytest.fixture(params=["inspected", "uninspected"])
def either(request, photos):
    if request.param == "uninspected":
        request.getfixturevalue("uninspected")
    return photos


def sharp(seed, size=(384, 256)):
    """Has detail at every scale down to the pixel, as a good photo does."""
    random = np.random.default_rng(seed)
    layers = (random.normal(0, 9, (size[1] // step, size[0] // step)).astype(np.float32) for step in (1, 2, 4, 8, 16))
    detail = sum(np.asarray(Image.fromarray(layer).resize(size)) for layer in layers)
    return Image.fromarray((np.asarray(picture(seed, size)) * 0.6 + 50 + detail[..., None]).clip(0, 255).astype("u1"))


def camera_exif(size=None, taken="2020:05:31 14:03:00"):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "Maker"
    details = exif.get_ifd(ExifTags.IFD.Exif)
    details[ExifTags.Base.DateTimeOriginal] = taken
    if size:
        details[ExifTags.Base.ExifImageWidth], details[ExifTags.Base.ExifImageHeight] = size
    return exif


def opened(data):
    return Image.open(io.BytesIO(data))


def assert_apart(collection, files):
    """Only the first file's twin is grouped with it, or hidden by it."""
    first = next(iter(files))
    assert groups(collection, files | {"twin": files[first]}) == [("identical", [first, "twin"])]
    assert set(ids(collection.search(like=files[first], collapse_copies=True))) == set(files)


def frames(kind, *seeds, size=SMALL):
    first, *rest = (scene(seed, size) for seed in seeds)
    if kind != "HEIF":
        return encoded(first, kind, save_all=True, append_images=rest, speed=10)
    heif, buffer = pytest.importorskip("pillow_heif").from_pillow(first), io.BytesIO()
    for frame in rest:
        heif.add_from_pillow(frame)
    heif.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "WEBP", "PNG", "AVIF", "HEIF"])
def test_files_that_share_only_a_first_frame_stay_apart(either, kind):
    assert_apart(either, {"one": frames(kind, 0, 1), "other": frames(kind, 0, 2), "cover": frames(kind, 0)})


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "WEBP", "PNG"])
def test_an_animation_is_no_copy_of_its_larger_poster(either, kind):
    assert_apart(either, {"poster": jpeg(scene(0, SMALL), 2), "animation": frames(kind, *range(6))})


def blinking(seed):
    """An animation that is hardly larger than its first frame."""
    first = scene(0, SMALL)
    second = first.copy()
    second.paste("red", (8 * seed, 8, 8 * seed + 4, 12))
    return encoded(first, "WEBP", save_all=True, append_images=[second], quality=50)


def test_light_animations_are_no_copies_of_their_first_frame(either):
    assert_apart(either, {"still": jpeg(scene(0, SMALL), quality=95), "one": blinking(1), "other": blinking(2)})


def test_a_poster_does_not_bring_two_uncounted_animations_together(photos, uninspected):
    found = groups(photos, {"poster": jpeg(scene(0, SMALL), 2), "one": blinking(1), "other": blinking(2)})
    assert not any({"one", "other"} <= set(members) for _, members in found)


def test_stereo_pairs_and_motion_photos_stay_apart(photos):
    still = jpeg(scene(0, SMALL))
    clips = {f"clip {n}": still + b"\0\0\0\x18ftypmp42" + bytes([n]) * 99 for n in range(2)}
    assert_apart(photos, {"still": still, "one": frames("MPO", 0, 1), "other": frames("MPO", 0, 2), **clips})


@pytest.mark.parametrize("second", ["preview", "gain map", "declared preview", "cut off"])
def test_a_phone_jpeg_with_a_preview_or_gain_map_has_copies(photos, second):
    shot = scene(0, SMALL)
    extra = {"preview": shot.reduce(4), "gain map": shot.convert("L").reduce(2)}.get(second, shot)
    data = encoded(shot, "MPO", save_all=True, append_images=[extra], quality=90)
    if second == "declared preview":
        # Past the label, a directory of 50 bytes and the first picture's entry.
        entry = data.index(b"MPF\0") + 4 + 50 + 16
        data = data[:entry] + struct.pack("<I", 0x010002) + data[entry + 4 :]
    elif second == "cut off":
        data = data[: data.rindex(b"\xff\xd8\xff")]
    assert groups(photos, {"sent": jpeg(shot, 0.5), "phone": data}) == [("copies", ["phone", "sent"])]


def printed(size, last_word):
    image, line = Image.new("L", size, "white"), Image.new("L", (size[0] - 100, 16), "white")
    font = ImageFont.load_default(11)
    ImageDraw.Draw(line).text((0, 0), "the quick brown fox jumps over it " * 20, "black", font)
    image.paste(90, (0, 0, size[0], size[1] // 10))
    for top in range(size[1] // 8, size[1] - 100, 18):
        image.paste(line, (50, top))
    ImageDraw.Draw(image).text((50, size[1] - 80), last_word, "black", font)
    return encoded(image, compress_level=1)


@pytest.mark.parametrize("size", [(400, 9000), (1700, 2400), (2560, 1440)], ids=["scroll", "scan", "screen"])
def test_print_that_differs_in_a_digit_stays_apart(either, size):
    assert_apart(either, {"a": printed(size, "1238"), "b": printed(size, "1233")})


def feed(seed, size=(600, 2000)):
    """A long screenshot that is mostly photos, with other numbers under them for each seed."""
    image, random = sharp(0, (size[0] // 4, size[1] // 4)).resize(size), np.random.default_rng(seed)
    draw = ImageDraw.Draw(image)
    for top in range(400, size[1], 500):
        draw.rectangle((0, top, size[0], top + 50), "white")
        draw.text((20, top + 20), f"Order {random.integers(10**6):06} has shipped", "black", ImageFont.load_default(11))
    return image


@pytest.mark.parametrize("kind", ["BMP", "JPEG"])
def test_screenshots_of_the_same_photos_with_other_numbers_stay_apart(either, kind):
    assert_apart(either, {str(seed): encoded(feed(seed), kind, quality=90) for seed in range(2)})


def test_a_screenshot_is_no_copy_of_another_that_was_saved_differently(photos):
    assert_apart(photos, {"a": jpeg(feed(0), quality=95), "b": jpeg(feed(1), quality=80), "c": jpeg(feed(2), 0.9)})


def stars_over_land(seed, size=(2400, 1600)):
    image, random = sharp(0, (600, 400)).resize(size), np.random.default_rng(seed)
    image.paste((40, 40, 60), (0, 0, size[0], size[1] // 3))
    for _ in range(3):
        image.putpixel((random.integers(size[0]), random.integers(size[1] // 3)), (160, 160, 160))
    return image


def test_a_few_other_stars_over_much_land_stay_apart(either):
    assert_apart(either, {str(seed): jpeg(stars_over_land(seed), quality=92) for seed in range(2)})


def test_large_shots_taken_at_different_times_stay_apart(either):
    first, second = camera_exif(), camera_exif(taken="2020:05:31 14:03:30")
    a = encoded(stars_over_land(0), "JPEG", quality=92, exif=first)
    assert_apart(either, {"a": a, "b": encoded(stars_over_land(1).reduce(2), "JPEG", exif=second)})


def test_a_large_photo_that_was_tagged_or_recompressed_has_copies(either):
    photo = sharp(0, (1200, 800))
    original = encoded(photo, "JPEG", quality=90, exif=camera_exif())
    files = {"bare": jpeg(photo, quality=90), "sent": jpeg(opened(original), quality=75), "original": original}
    assert groups(either, files) == [("copies", ["original", "bare", "sent"])]


def sky(seed, size):
    random = np.random.default_rng(seed)
    pixels = np.repeat(np.linspace(5, 60, size[1]).astype(np.uint8)[:, None], size[0], axis=1)
    pixels[random.integers(0, size[1], 200), random.integers(0, size[0], 200)] += 40 if size[0] < 512 else 180
    pixels[-size[1] // 5 :] = scene(0, (size[0], -(-size[1] // 5))).convert("L")
    return Image.fromarray(pixels)


@pytest.mark.parametrize(("size", "kind"), [((2400, 1600), "JPEG"), ((2400, 1600), "BMP"), ((480, 320), "PNG")])
def test_other_stars_over_one_landscape_stay_apart(either, size, kind):
    assert_apart(either, {str(seed): encoded(sky(seed, size), kind, quality=92) for seed in range(2)})


def test_deep_grey_that_looks_the_same_stays_apart(photos):
    values = np.asarray(scene(0, SMALL).convert("L")).astype(np.uint16) << 8
    assert_apart(photos, {str(n): encoded(Image.fromarray(values + n)) for n in range(2)})


def test_a_smooth_picture_with_no_hidden_marks_has_copies(photos):
    dusk = Image.linear_gradient("L").resize((1500, 1000)).point(lambda level: level // 4)
    assert groups(photos, {"small": jpeg(dusk, 0.5), "large": jpeg(dusk)}) == [("copies", ["large", "small"])]


def test_a_12_megapixel_photo_has_copies(either):
    photo = sharp(0, (1000, 750))
    files = {
        "webp": encoded(photo.reduce(2), "WEBP"),
        "sent": jpeg(photo),
        "camera": encoded(photo.resize((4000, 3000)), "JPEG", quality=92, exif=camera_exif()),
    }
    assert groups(either, files) == [("copies", ["camera", "sent", "webp"])]


def test_a_thumbnail_that_ranks_first_does_not_hide_two_different_pages(photos):
    a, b = page(0, "1,234.50"), page(0, "1,284.50")
    thumbnail = jpeg(a, 0.12, 95)
    groups(photos, {"thumbnail": thumbnail, "a": encoded(a), "b": encoded(b)})
    assert ids(photos.search(like=thumbnail, collapse_copies=True)) in (["thumbnail", "a"], ["thumbnail", "b"])


COPIES = {
    "coarser": lambda image: jpeg(image, quality=40),
    "finer": lambda image: jpeg(image, quality=100),
    "png": encoded,
    "enlarged": lambda image: jpeg(image, 2, 92),
    "reduced": lambda image: jpeg(image, 0.8, 95),
}


def assert_original_is_best(collection, original, copy):
    for first, second in ({"original": original}, {"copy": copy}), ({"copy": copy}, {"original": original}):
        collection.delete(["original", "copy"])
        assert groups(collection, first | second) == [("copies", ["original", "copy"])]


@pytest.mark.parametrize("copy", COPIES)
def test_the_original_is_known_by_its_exif(photos, copy):
    original = encoded(sharp(0), "JPEG", quality=88, exif=camera_exif())
    assert_original_is_best(photos, original, COPIES[copy](opened(original)))


@pytest.mark.parametrize("copy", ["coarser", "finer", "reduced"])
def test_an_uninspected_original_is_known_by_its_capture_time(photos, uninspected, copy):
    original = encoded(sharp(0), "JPEG", quality=88, exif=camera_exif())
    assert_original_is_best(photos, original, COPIES[copy](opened(original)))


@pytest.fixture(scope="module")
def heavy():
    return sharp(0, (2048, 1536))


@pytest.mark.parametrize(("exif", "scale"), [(True, 1), (False, 1), (True, 1.5), (False, 1.5)])
def test_an_original_of_over_a_mebibyte_is_the_best(photos, heavy, exif, scale):
    tags = {"exif": camera_exif(heavy.size)} if exif else {}
    original = encoded(heavy, "JPEG", quality=88, **tags)
    assert len(original) > 1 << 20
    copy = encoded(opened(original), "JPEG", quality=98, **tags) if scale == 1 else jpeg(opened(original), scale)
    assert groups(photos, {"copy": copy, "original": original}) == [("copies", ["original", "copy"])]


def test_a_resave_of_over_8_megapixels_is_known_by_its_first_rows(photos, heavy):
    photo = heavy.convert("L").resize((3400, 2550), Image.Resampling.BILINEAR)
    original = encoded(photo, "JPEG", quality=88, exif=camera_exif())
    copy = encoded(opened(original), "JPEG", quality=98, exif=camera_exif())
    assert groups(photos, {"copy": copy, "original": original}) == [("copies", ["original", "copy"])]


def test_exif_alone_does_not_put_a_smaller_file_first(either, heavy):
    files = {"small": encoded(heavy.reduce(2), "JPEG", quality=85, exif=camera_exif()), "large": jpeg(heavy, 1, 95)}
    assert groups(either, files) == [("copies", ["large", "small"])]


@pytest.mark.parametrize("size", [(384, 256), pytest.param((1200, 800), marks=pytest.mark.slow)])
@pytest.mark.parametrize("copy", COPIES)
def test_the_original_is_known_by_its_pixels(photos, copy, size):
    original = encoded(sharp(0, size).convert("L"), "JPEG", quality=80)
    assert_original_is_best(photos, original, COPIES[copy](opened(original)))


@pytest.mark.parametrize(("kind", "scale"), [("JPEG", 1), ("JPEG", 3), ("PNG", 1)])
def test_a_camera_file_is_better_than_a_copy_that_kept_its_exif(photos, kind, scale):
    exif = camera_exif(SMALL)
    saved = encoded(scene(0, SMALL), "JPEG", quality=96, exif=exif)
    without_jfif = saved[:2] + saved[20:]
    copy = opened(saved).resize((SMALL[0] * scale, SMALL[1] * scale))
    assert_original_is_best(photos, without_jfif, encoded(copy, kind, quality=100, exif=exif))


def test_exif_does_not_make_a_reduced_copy_the_best(photos):
    photo = scene(0)
    assert_original_is_best(photos, jpeg(photo), encoded(photo.reduce(2), "JPEG", exif=camera_exif(photo.size)))


def test_a_flattened_picture_does_not_stand_in_for_a_transparent_one(photos):
    cutout = scene(0, SMALL).convert("RGBA")
    cutout.paste((255, 255, 255, 0), (0, 0, 30, 80))
    flat = cutout.convert("RGB")
    assert_original_is_best(photos, encoded(cutout), encoded(flat))
    assert groups(photos, {"copy": jpeg(flat, 2)}) == []


def names(collection, root):
    return [[str(Path(item.id).relative_to(root)) for item in group.items] for group in collection.duplicates()]


def test_one_file_under_several_names_is_listed_once_and_not_by_a_link(photos, tmp_path):
    file = tmp_path / "m.jpg"
    file.write_bytes(jpeg(scene(0, SMALL)))
    (tmp_path / "a-link.jpg").symlink_to(file)
    os.link(file, tmp_path / "z-hard.jpg")
    photos.add_folder(tmp_path)
    assert names(photos, tmp_path) == []
    shutil.copy2(file, tmp_path / "b-backup.jpg")
    photos.add_folder(tmp_path)
    assert names(photos, tmp_path) == [["m.jpg", "b-backup.jpg"]]


def test_a_file_is_better_than_a_link_that_leads_out_of_the_collection(photos, tmp_path):
    root = tmp_path / "pictures"
    root.mkdir()
    for path in tmp_path / "outside.jpg", root / "z.jpg":
        path.write_bytes(jpeg(scene(0, SMALL)))
    (root / "a.jpg").symlink_to(tmp_path / "outside.jpg")
    photos.add_folder(root)
    assert names(photos, root) == [["z.jpg", "a.jpg"]]


def test_files_whose_inodes_are_unknown_may_be_links_if_their_times_are_equal(photos):
    data = jpeg(scene(0, SMALL))
    photos.add([Item(name, data, version=f"file:{len(data)}:{time}") for name, time in (("a", 1), ("b", 1), ("c", 2))])
    assert groups(photos) == [("identical", ["a", "c"])]
