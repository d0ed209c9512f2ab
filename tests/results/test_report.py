import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import segharness
from benchmarks.simulated_runs import protocol, semantic_records
from segharness.labels import LabelSpace
from segharness.render.image_table import ClassColumn, ImageTable, NumberColumn, TextColumn, encode_within
from segharness.render.page import Page, Section, write_page
from segharness.results.examples import save_pictures, write_examples
from tests.helpers import evaluate, run, save
from tests.results.runs import AWKWARD, save_run, simulated
from tests.stubs import oracle_data, own_model

QUIET = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"

SHOWN_ROWS = "[...document.querySelectorAll('.images tbody tr')].map(tr => [...tr.cells].map(td => td.textContent))"


@pytest.fixture(scope="module")
def browser(missing):
    chromium = shutil.which("chromium")
    if chromium is None:
        missing("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        opened = playwright.chromium.launch(executable_path=chromium, args=QUIET.split())
        yield opened
        opened.close()


@pytest.fixture
def visit(browser):
    """Opens a page, and then checks that it asked for nothing, raised nothing, drew every picture and fits."""
    page, trouble = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
    yield lambda path: page.goto(path.as_uri()) and page
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth && document.scripts.length == 1")
    page.close()
    assert trouble == []


def reported(folder):
    assert str(folder / "report.html") in run("report", folder).ok().out
    return folder / "report.html"


def check_image_table(page, truths, predictions):
    def rows():
        return page.evaluate(SHOWN_ROWS)

    ious = np.array([jaccard(truth, prediction) for truth, prediction in zip(truths, predictions, strict=True)])
    worst_first = np.argsort(ious.mean(axis=1))
    assert [row[:2] for row in rows()] == [[str(image), f"{100 * ious[image].mean():.1f}"] for image in worst_first]
    page.get_by_role("button", name="image id").press("Enter")
    assert [row[0] for row in rows()] == list("01234567")
    page.get_by_label("class", exact=True).select_option(label=AWKWARD[0])
    assert [row[1] for row in rows()] == [f"{100 * iou:.1f}" for iou in sorted(ious[:, 0])]
    page.get_by_label(f"IoU of {AWKWARD[0]} at most").fill(rows()[2][1])
    assert len(rows()) == 3
    page.get_by_label("Search").fill("no such")
    assert page.get_by_role("status").inner_text() == "No image matches"
    page.get_by_label("Search").fill("")


def jaccard(truth, prediction):
    return [((truth == c) & (prediction == c)).sum() / ((truth == c) | (prediction == c)).sum() for c in range(5)]


def check_viewer(page):
    """By keyboard alone, from a row of the table and back to it."""

    def layers_after(key):
        page.keyboard.press(key)
        return page.evaluate("[...document.querySelectorAll('.stage img')].map(image => image.alt.split(':')[0])")

    link, title = page.locator(".images td button").first, page.locator("dialog h3")
    link.focus()
    assert layers_after("Enter") == ["image", "prediction"]
    first_title = title.inner_text()
    assert f'image "{link.inner_text()}", mIoU' in first_title
    assert page.locator(".stage").bounding_box()["height"] > 500
    assert layers_after("o") == ["image"]
    assert not page.get_by_role("switch", name="Overlay").is_checked()
    assert layers_after("1") == layers_after("ArrowRight") == ["image", "truth"]
    assert title.inner_text() != first_title
    assert AWKWARD[0] in page.inner_text("dialog .legend")
    page.keyboard.press("Escape")
    assert link.evaluate("link => link === document.activeElement")


@pytest.mark.slow
def test_a_semantic_report_opens_offline_sorts_and_keeps_names_as_text(tmp_path, visit):
    random = np.random.default_rng(0)
    truths = random.integers(0, 5, (8, 12, 12))
    predictions = np.where(random.random(truths.shape) < (truths + 1) / 8, (truths + 1) % 5, truths)
    (tmp_path / "classes.json").write_text(json.dumps(AWKWARD))
    data = [*oracle_data(tmp_path, truths, predictions), f"dataset.classes={tmp_path / 'classes.json'}"]
    del data[3]
    results = evaluate(tmp_path / "run", *data, *own_model("Oracle", outputs=5), "metrics=[calibration,boundary]")
    for folder in ("images", "masks"):
        shutil.rmtree(tmp_path / folder)
    page = visit(reported(tmp_path / "run"))
    numbers = [results["metrics"]["miou"], *(results["intervals"]["miou"][end] for end in ("low", "high"))]
    assert "{:.2f} [{:.2f}, {:.2f}]".format(*np.multiply(numbers, 100)) in page.inner_text(".card")
    assert {"Classes", "Confusions", "Calibration", "Examples"} <= set(page.locator("h2").all_inner_texts())
    assert page.locator(".gallery img").count() == 8 * 4
    check_image_table(page, truths, predictions)
    check_viewer(page)
    assert "is predicted as =1+1" in page.inner_text("main")
    table = page.locator("table").first
    expected = sorted(AWKWARD, key=lambda name: results["per_class"][name]["iou"])
    expected = [name.replace("\x1b", "\\x1b") + " †" for name in expected]
    for order in (expected, expected[::-1]):
        table.get_by_role("button", name="IoU").first.click()
        assert table.locator("tbody td:first-child").all_inner_texts() == order


@pytest.mark.slow
def test_an_instance_report_shows_curves_errors_and_crops(tmp_path, visit):
    def square(x):
        mask = np.zeros((40, 60), np.uint8, order="F")
        mask[8:20, x : x + 12] = 1
        return {"size": [40, 60], "counts": coco_mask.encode(mask)["counts"].decode()}

    images = [{"id": i, "file_name": f"{i}.png", "height": 40, "width": 60} for i in range(6)]
    objects = [{"image_id": i, "category_id": 1 + i % 2, "segmentation": square(x)} for i in range(6) for x in (2, 20)]
    found = [{**own, "score": 0.9} for own in objects[1:]] + [{**objects[0], "segmentation": square(44), "score": 0.8}]
    labels = {
        "images": images,
        "annotations": [{**own, "id": number} for number, own in enumerate(objects)],
        "categories": [{"id": 1, "name": AWKWARD[0]}, {"id": 2, "name": "_cap $\\frac{$"}],
    }
    for image in images:
        save(tmp_path / image["file_name"], np.full((40, 60, 3), 90))
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    (tmp_path / "found.json").write_text(json.dumps(found))
    data = ["dataset=coco", f"dataset.annotations={tmp_path / 'labels.json'}", f"dataset.root={tmp_path}"]
    evaluate(tmp_path / "run", *data, "model=predictions", f"model.path={tmp_path / 'found.json'}", "num_workers=0")
    page = visit(reported(tmp_path / "run"))

    def section(title):
        return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))

    assert "91.67 [" in page.inner_text(".card")
    assert section("Precision and recall").locator("img").count() == 3
    assert section("Detections on background").locator("img").count() == 1
    assert section("Errors").locator("table").first.locator("td:nth-child(2)").all_inner_texts() == list("11000")
    assert AWKWARD[0] in section("Classes").inner_text()
    assert ', score 0.80, in image "0' in section("Detections on background").inner_text()
    # F1, objects, detections, missed, and the four kinds of false detection.
    assert page.evaluate(SHOWN_ROWS)[0][1:] == ["50.0", *"2211000"]
    section("Examples").get_by_role("button", name="prediction").first.click()
    labels = page.locator(".stage text")
    assert labels.all_text_contents() == ["<script>alert(1)</s… 0.90", "<script>alert(1)</s… 0.80"]
    page.get_by_role("switch", name="Labels").click()
    assert labels.count() == 0


@pytest.mark.slow
def test_the_table_holds_20000_images_whose_ids_stay_text(tmp_path, visit):
    ids = [f"{AWKWARD[number % 5]}'&amp;\"{number}" for number in range(20_000)]
    scores = np.arange(20_000)[::-1] / 20_000
    sites = TextColumn("site", [f"site {number % 7}" for number in range(20_000)])
    table = ImageTable(ids, NumberColumn("F1", scores, segharness.MetricInfo()), texts=[sites])
    page = visit(write_page(tmp_path / "page.html", Page("many", [Section("Images", [table])])))
    assert [row[0] for row in page.evaluate(SHOWN_ROWS)] == [name.replace("\x1b", "\\x1b") for name in ids[:-21:-1]]
    page.get_by_label("site").select_option(label="site 3")
    page.get_by_role("button", name="Next").press("Enter")
    assert page.get_by_role("status").inner_text() == "Images 21 to 40 of 2,857 that match, among 20,000"
    page.get_by_label("Search").fill('a_B "17')
    assert page.evaluate(SHOWN_ROWS)[0][0] == [name for name in ids[3::7] if name[0] == "a" and '"17' in name][-1]


def test_a_table_too_large_keeps_the_worst_images_and_says_so():
    ids, scores = [f"{number:0100}" for number in range(100)], np.linspace(1, 0, 100)
    by_class = ClassColumn(NumberColumn("IoU", scores), np.arange(100), np.zeros(100, int), ["only"])
    table = ImageTable(ids, NumberColumn("F1", scores), (), [TextColumn("name", ids)], by_class)
    assert encode_within(table, 10**5).omissions == []
    encoded = encode_within(table, 5000)
    kept = json.loads(encoded.json)["ids"]
    assert 4000 < encoded.size <= 5000
    assert kept == ids[::-1][: len(kept)]
    assert encoded.omissions[-1] == f"all but the {len(kept)} worst of 100 images"


def test_a_comparison_gets_a_report(tmp_path, visit):
    runs = simulated(tmp_path, (0, 1), images=300, classes=5, sites=3, labels=LabelSpace.of(AWKWARD).describe())
    runs[0] = runs[0].rename(tmp_path / "a_b & <c>")
    for shade, folder in enumerate(runs):
        layers = {"image": np.zeros((8, 8, 3)), "truth": np.zeros((8, 8)), "prediction": np.full((8, 8), shade)}
        pictures = {part: Image.fromarray(layer.astype(np.uint8)) for part, layer in layers.items()}
        files = save_pictures(folder / "examples", "0", pictures)
        kept = [{"id": name, "rank": "worst", "score": 1 - shade, "files": files} for name in ("7", folder.name)]
        write_examples(folder / "examples", kept)
    run("compare", *runs, "--output-dir", tmp_path / "out").ok()
    page = visit(tmp_path / "out" / "report.html")
    assert page.inner_text(".lead").startswith("b is better than a_b & <c>")
    assert AWKWARD[0] in page.inner_text("main")
    captions = page.locator(".gallery figcaption").all_inner_texts()
    assert captions == ["image", "ground truth", "a_b & <c>, mIoU 100.0", "b, mIoU 0.0"]
    page.locator(".gallery button").nth(2).click()
    assert 'image "7"' in page.inner_text("dialog h3")
    for key, layers in [("Shift", captions[::2]), ("3", captions[::3]), ("o", ["image"])]:
        page.keyboard.press(key)
        assert page.evaluate("[...document.querySelectorAll('.stage img')].map(i => i.alt.split(':')[0])") == layers


@pytest.mark.slow
def test_the_report_stays_under_10_mb_with_many_classes_slices_and_examples(tmp_path):
    (records,) = semantic_records(0, 200, 150)
    for number, record in enumerate(records):
        record["tags"] = {f"column {kind}": f"value {number}" for kind in range(15)}
    folder = save_run(tmp_path, records, protocol("semantic", 150))
    noise = np.random.default_rng(0).integers(0, 150, (512, 512, 3), np.uint8)
    pictures = {"image": noise, "truth": noise[..., 0], "prediction": noise[..., 1]}
    files = save_pictures(folder / "examples", "0", {part: Image.fromarray(own) for part, own in pictures.items()})
    write_examples(folder / "examples", [{"id": "0", "rank": "worst", "score": 0.0, "files": files}] * 14)
    text = reported(folder).read_text()
    assert len(text.encode()) < 10**7
    assert "Rows of pictures left out" in text
    assert "more rows are left out" in text


def test_a_perfect_one_pixel_run_has_a_report(tmp_path):
    segharness.score([[[0]]], [[[0]]], ["only"], output_dir=tmp_path)
    text = (tmp_path / "report.html").read_text()
    assert "No pixel is wrong" in text
    assert "needs at least 5 images" in text
    (tmp_path / "records.jsonl").unlink()
    assert "There is no table of the images" in reported(tmp_path).read_text()


def test_a_folder_without_a_run_and_a_damaged_thumbnail_are_named(tmp_path):
    run("report", tmp_path).refused(tmp_path, "not a finished run")
    run("report").refused("RUN")
    (folder,) = simulated(tmp_path, (0,))
    write_examples(folder / "examples", [{"id": "0", "rank": "best", "score": 1, "files": {"truth": "0.png"}}])
    (folder / "examples" / "0.png").write_text("not a picture")
    run("report", folder).refused("0.png", "damaged")
