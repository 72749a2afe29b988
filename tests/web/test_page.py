"""Uses the page in headless Chromium."""

import pytest
from PIL import Image

from lookalike import Crop, Id, Item
from tests.support.making import encoded, fill, ids, picture, png
from tests.web.serving import b64

pytestmark = pytest.mark.slow

MARKUP = '<img src="icon.svg" onload="document.title=1"><b>&amp;\'"]'
SEND_FILES = """([selector, kind, files]) => {
  const data = new DataTransfer();
  const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt());
  for (const [name, text] of files) data.items.add(new File([bytes(text)], name));
  const options = { bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data };
  const Kind = kind === "paste" ? ClipboardEvent : DragEvent;
  document.querySelector(selector).dispatchEvent(new Kind(kind, options));
}"""


@pytest.fixture(scope="module")
def expect(browser):
    from playwright.sync_api import expect

    return expect


@pytest.fixture(scope="module")
def photos(server):
    photos = server.create_collection("photos")
    photos.add(Item(f"{n:02}", image=encoded(picture(n, (240, 160))), metadata={"n": n}) for n in range(90))
    return photos


@pytest.fixture
def shows(page, expect):
    """Waits until a column starts with these hits."""

    def check(hits, column="#first"):
        assert hits
        for place, hit in enumerate(hits[:5]):
            expect(page.locator(f"{column} .tile").nth(place)).to_have_attribute("data-id", hit.id)
        expect(page.locator("#results")).to_have_attribute("aria-busy", "false")

    return check


@pytest.fixture
def searched(page, server, photos, shows):
    page.goto(f"{server.url}/#collection=photos")
    page.click("#browse [data-id='03'] .face")
    shows(hits := photos.search(like=Id("03"), suggestions=6))
    return hits


def send(page, selector, kind, *files):
    page.evaluate(SEND_FILES, [selector, kind, [(name, b64(data)) for name, data in files]])


def drop(page, zone, *files):
    send(page, "body", "dragenter", *files)
    assert page.is_visible(zone)
    send(page, zone, "drop", *files)


def test_searching_by_click_drop_and_paste(page, photos, searched, shows, expect):
    expect(page.locator("#first .tile img").first).to_have_js_property("naturalWidth", 240)
    expect(page.locator("#describe")).to_be_hidden()
    drop(page, "#drop-search", ("a.png", png(200)))
    shows(photos.search(like=[Id("03"), png(200)]))
    page.get_by_label("Remove 03").click()
    send(page, "body", "paste", ("b.png", png(201)))
    shows(photos.search(like=[png(200), png(201)]))
    page.click("#results .more")
    expect(page.locator("#first .tile")).to_have_count(80)


def test_cropping_by_mouse_and_keyboard(page, photos, searched, shows):
    page.wait_for_selector(".cropper img")
    area = page.locator(".cropper").bounding_box()
    page.mouse.move(area["x"] + area["width"] / 2, area["y"] + area["height"] / 2)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] + 30, area["y"] + area["height"] + 30)
    page.mouse.up()
    cropped = photos.search(like=Crop(Id("03"), box=(0.5, 0.5, 1, 1)))
    assert ids(cropped)[:5] != ids(searched)[:5]
    shows(cropped)
    page.get_by_text("Use all").click()
    shows(searched)
    page.focus(".cropper")
    for key in "ArrowLeft", "ArrowLeft", "Shift+ArrowDown":
        page.keyboard.press(key)
    shows(photos.search(like=Crop(Id("03"), box=(0.2, 0.25, 0.7, 0.8))))


def test_feedback_by_keyboard_and_mouse_and_undoing_it(page, photos, searched, shows, expect):
    for key in "ArrowRight", "ArrowRight", "y":
        page.keyboard.press(key)
    shows(second := photos.search(like=Id("03"), relevant=[searched[2]]))
    page.keyboard.press("n")
    judged = {"like": Id("03"), "relevant": [searched[2]], "irrelevant": [second[2]], "suggestions": 6}
    shows(third := photos.search(**judged))
    shows(third.suggestions, "#suggestions")
    page.locator("#suggestions .right").last.click()
    shows(photos.search(**judged | {"relevant": [searched[2], third.suggestions[-1]]}))
    expect(page.locator("#marks button")).to_have_count(3)
    page.click("#undo")
    shows(third)
    page.keyboard.press("u")
    page.keyboard.press("Control+z")
    shows(searched)


def test_two_examples_are_plotted_and_the_slider_goes_from_one_to_the_other(page, photos, searched, shows, expect):
    page.get_by_role("button", name="Browse").click()
    page.click("#browse [data-id='08'] .face")
    page.get_by_label("All of these").check()
    shows(both := photos.search(all_of=[Id("03"), Id("08")], limit=100))
    expect(page.locator("#plot g circle")).to_have_count(88)
    expect(page.locator("#plot .shown circle")).to_have_count(40)
    page.locator("#plot .shown circle").first.hover(force=True)
    expect(page.locator("#first .pointed")).to_have_attribute("data-id", both[0].id)
    page.locator("#first .face").nth(1).hover()
    expect(page.locator("#plot .ring")).to_have_attribute("visibility", "visible")
    for example, key in enumerate(["Home", "End"]):
        page.press("#balance", key)
        shows(sorted(both, key=lambda hit: -hit.example_scores[example]))
    page.locator("#first .face").first.click()
    expect(page.locator("#details .region")).to_have_text(["A", "B"])


def test_filtering_and_comparing_rankers(page, photos, searched, shows, expect):
    page.get_by_label("Field").fill("n")
    page.get_by_label("Comparison").select_option(label="is at least")
    page.get_by_label("Value", exact=True).fill("70")
    page.get_by_text("Apply").click()
    page.select_option("#rival", "knn")
    for column, ranker in ("#first", "auto"), ("#second", "knn"):
        shows(photos.search(like=Id("03"), where={"n": {"$gte": 70}}, ranker=ranker), column)
    expect(page.locator("#first .tile")).to_have_count(20)
    expect(page.locator("#ranker [value=conjunction]")).to_have_count(0)


def test_text_where_the_preset_reads_it(page, server, expect):
    colours = [Item(name, image=Image.new("RGB", (9, 9), name)) for name in ("blue", "green", "red")]
    server.create_collection("words", "wordy").add(colours)
    page.goto(f"{server.url}/#collection=words")
    page.get_by_label("Describe a picture").fill("red")
    page.keyboard.press("Enter")
    expect(page.locator("#first .tile").first).to_have_attribute("data-id", "red")


def test_a_bad_example_is_explained_and_can_be_removed(page, searched, shows, expect):
    page.set_input_files("#example-files", {"name": "notes.jpg", "mimeType": "image/jpeg", "buffer": b"words"})
    expect(page.locator("#first .failed")).to_contain_text("Example 2")
    page.get_by_label("Remove notes.jpg").click()
    shows(searched)


def test_a_first_drop_creates_a_collection_and_keeps_photos_that_share_a_name(page, serve, expect):
    server = serve()
    page.goto(server.url)
    expect(page.get_by_text("Start with some photos")).to_be_visible()
    drop(page, "#drop-add", ("a.png", png(1)), ("a.png", png(2)), ("bad.png", b"words"))
    page.get_by_role("button", name="Create").click()
    expect(page.locator("#adding")).to_contain_text("Added 2 photos, 1 failed")
    expect(page.locator("#browse .tile")).to_have_count(2)
    drop(page, "#drop-add", ("a.png", png(1)), ("b.png", png(1)))
    expect(page.locator("#adding")).to_contain_text("Added 1 photo, 1 already there")
    assert server.collection("photos").count() == 3
    page.get_by_role("button", name="Duplicates").click()
    expect(page.locator(".member strong")).to_have_text(["Best", "Identical"])


def test_the_key_is_asked_for_kept_and_never_in_a_url(page, serve, expect):
    server = serve(api_key="sesame")
    server.create_collection("photos").add([Item("a", image=png(1))])
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(server.url)
    page.wait_for_selector("#key[open]")
    page.keyboard.press("Escape")
    page.get_by_text("Enter the key").click()
    for key, result in ("wrong", "text=not accepted"), (" sesame ", "#browse img"):
        page.locator("#key input").fill(key)
        page.keyboard.press("Enter")
        expect(page.locator(result)).to_be_visible()
    page.reload()
    expect(page.locator("#browse img")).to_be_visible()
    assert all(url.removeprefix("blob:").startswith(server.url) and "sesame" not in url for url in urls)


def test_ids_and_metadata_stay_text(page, server, expect):
    metadata = {MARKUP: [MARKUP], "big": 2**53 + 1}
    server.create_collection("odd").add(Item(f"{n}{MARKUP}", image=png(1), metadata=metadata) for n in range(2))
    page.goto(f"{server.url}/#collection=odd")
    page.locator("#browse .face").first.click()
    for value in MARKUP, str(2**53 + 1):
        page.locator("#first .face").click()
        expect(page.locator("#details dt")).to_have_text(["id", "picture", MARKUP, "big"])
        expect(page.locator("#details dd").first).to_have_text(f"1{MARKUP}")
        page.locator("#details").get_by_role("button", name=value).click()
        expect(page.locator("#conditions")).to_contain_text(value)
    page.get_by_role("button", name="Duplicates").click()
    expect(page.locator(".member .hint")).to_have_text([f"0{MARKUP}", f"1{MARKUP}"])
    assert (page.title(), page.locator("b, [onload]").count()) == ("odd · Lookalike", 0)


def test_items_without_pictures_are_searched_by_name_and_fit_a_phone(page, server, shows, expect):
    fill(vectors := server.create_collection("vectors", "vectors"), 9)
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(f"{server.url}/#collection=vectors")
    page.get_by_text("00002").click()
    shows(vectors.search(like=Id("00002")))
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_a_dropped_folder_adds_the_pictures_in_and_below_it(page, server, expect, tmp_path):
    (tmp_path / "below").mkdir()
    for seed, name in enumerate(["a.png", "below/a.png", "below/B.PNG", ".hidden.png", "notes.txt"]):
        (tmp_path / name).write_bytes(png(seed))
    folder = server.create_collection("folder")
    page.goto(f"{server.url}/#collection=folder")
    expect(page.get_by_text("This collection is empty")).to_be_visible()
    drag = {"x": 600, "y": 400, "data": {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}}
    devtools = page.context.new_cdp_session(page)
    for step in "dragEnter", "dragOver", "dragOver", "drop":
        devtools.send("Input.dispatchDragEvent", {"type": step, **drag})
    expect(page.locator("#adding")).to_contain_text("Added 3 photos")
    assert sorted(item.id.rpartition("/")[2] for item in folder.items()) == ["B.PNG", "a.png", "a.png"]
