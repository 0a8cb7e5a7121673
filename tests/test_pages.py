"""The pages, in a real Chromium."""

import os
import shutil
from contextlib import contextmanager
from datetime import date
from functools import partial
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import impl_numpy
import lockstep
from lockstep.cases import generated
from lockstep.reporting.figures import figures
from tests.blocks import in_torch, set_up

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)></script><b>&amp;"


@pytest.fixture(scope="module")
def visit():
    chromium = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium on PATH")

    @contextmanager
    def opened(path, width=1280, **how):
        page, problems = browser.new_page(viewport={"width": width, "height": 800}, **how), []
        page.on(
            "console", lambda message: message.type == "error" and problems.append(message.text)
        )
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on(
            "request",
            lambda r: r.url.startswith(("file:", "data:", "blob:")) or problems.append(r.url),
        )
        page.goto(path.as_uri())
        page.wait_for_function(
            "[...document.querySelectorAll('.plot')]"
            ".every(plot => plot.querySelector('.trace, .hm, canvas'))"
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        yield page
        assert problems == []
        assert path.stat().st_size < 10e6
        page.close()

    with sync_playwright() as playwright:
        quiet = [
            "--disable-background-networking",
            "--disable-component-update",
            "--enable-unsafe-swiftshader",
        ]
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        yield opened


def wrong_at(step):
    def train(problem, recipe):
        for number, (loss, values) in enumerate(impl_numpy.train(problem, recipe), start=1):
            yield loss + 1e-6 * (number == step), values

    return train


def test_report_leads_with_the_diagnosis_and_its_slider_moves_the_boundary(visit, root, tmp_path):
    lockstep.check(root / "examples/broken.py", report=tmp_path / "page.html")
    with visit(tmp_path / "page.html") as page:
        verdict = page.locator(".verdict")
        assert all(
            word in verdict.inner_text() for word in ("step 2", "stale-gradient", "zero_grad")
        )
        assert verdict.bounding_box()["y"] + verdict.bounding_box()["height"] < 800
        assert page.locator(".plot").count() == 4
        boundary = (
            "document.querySelectorAll('.plot')[3].querySelector('.js-line').getAttribute('d')"
        )
        before = page.evaluate(boundary)
        page.get_by_role("slider").press("End")
        page.wait_for_function(f"before => {boundary} !== before", arg=before)
        page.get_by_role("button", name="play").press("Enter")
        page.wait_for_function("document.querySelector('output').value === '1'")
        page.get_by_role("button", name="pause").press("Enter")
        paused = page.locator("output").inner_text()
        page.wait_for_timeout(600)
        assert page.locator("output").inner_text() == paused != "20"
        assert "weights[1] (x2)" in page.locator(".tables").inner_text()


@pytest.mark.parametrize("command", ["train", "compare", "bench"])
def test_markup_in_names_stays_text(visit, table, tmp_path, command):
    data = tmp_path / "<i>data.csv"
    pl.DataFrame({MARKUP: table[0][:, 0], "b": table[0][:, 1], "y": table[1]}).write_csv(data)
    options = {} if command == "train" else {"backends": "numpy", "mode": "eager"}
    getattr(lockstep, command)(data, report=tmp_path / "page.html", **options)
    with visit(tmp_path / "page.html", width=375) as page:
        assert MARKUP in page.locator("p.quiet").inner_text()
        assert page.locator("main img, main i").count() == 0
        assert command == "bench" or any(
            MARKUP[:30] in t for t in page.locator(".plot text").all_text_contents()
        )


def test_large_runs_are_thinned_around_the_first_divergence(visit, tmp_path):
    long = lockstep.check(
        wrong_at(54_321), case="example", epochs=100_000, lr=0.01, report=tmp_path / "long.html"
    )
    losses, errors, _, boundary = figures(long)
    assert 54_321 in losses.data[0]["x"]
    assert errors.data[0]["y"][errors.data[0]["x"].index(54_321)] > 1
    assert "54321" in [frame["name"] for frame in boundary.frames]
    lockstep.compare(
        generated(1_000_000, 2, "float64"),
        backends="numpy",
        epochs=3,
        report=tmp_path / "tall.html",
    )
    for name in "long.html", "tall.html":
        with visit(tmp_path / name) as page:
            assert page.locator(".plot").count() == 4


def test_overflowed_run_and_notebook_display(visit, write):
    result = lockstep.compare(backends="numpy", lr=1e4, l2=1, dtype="float32")
    with visit(
        write(
            "notebook.html",
            "<meta charset=utf-8><link rel=icon href=data:,>" + result._repr_html_(),
        )
    ) as page:
        page.frame_locator("iframe").locator(".plot .trace").first.wait_for(state="attached")
        assert "nconclusive" in page.frame_locator("iframe").locator("h1").inner_text()


def test_roc_area_is_right(table):
    from sklearn.metrics import roc_auc_score

    fit = lockstep.train(table)
    roc = list(figures(fit))[1].data[1]
    expected = roc_auc_score(table[1], lockstep.predict(fit, table).probabilities)
    assert np.trapezoid(roc["y"], roc["x"]) == pytest.approx(expected, abs=1e-3)


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    path = tmp_path_factory.mktemp("tour") / "tour.html"
    assert lockstep.tour(path).absent == {}
    return path


def middle_of_surface(page):
    surface = page.locator(".plot:has(.gl-container canvas)").first
    surface.evaluate("plot => plot.scrollIntoView({block: 'center'})")
    box = surface.bounding_box()
    return surface, box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_surface_leaves_the_wheel_and_the_swipe_to_the_page(visit, tour):
    eye = "plot => plot.layout.scene.camera.eye.x"
    with visit(tour) as page:
        surface, x, y = middle_of_surface(page)
        top = page.evaluate("scrollY")
        page.mouse.move(x, y)
        page.mouse.wheel(0, 100)
        page.wait_for_function(f"scrollY > {top}")
        assert surface.evaluate(eye) == pytest.approx(1.75)
        page.get_by_role("button", name="turn left").first.click()
        assert surface.evaluate(eye) != pytest.approx(1.75)
        page.get_by_role("button", name="reset").first.click()
        assert surface.evaluate(eye) == pytest.approx(1.75)
    with visit(tour, width=390, has_touch=True) as page:
        _, x, y = middle_of_surface(page)
        top, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
        for kind, up in ("touchStart", 0), ("touchMove", 40), ("touchMove", 120):
            touch.send(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - up}]}
            )
        page.wait_for_function(f"scrollY > {top}")


def test_the_end_of_the_descent_shows_its_real_loss(visit, tour):
    with visit(tour) as page:
        surface, _, _ = middle_of_surface(page)
        # Where the path's last point is on the screen, by the scene's own matrices.
        x, y = surface.evaluate("""plot => {
            const scene = plot._fullLayout.scene._scene, path = plot.data[1];
            const { model, view, projection } = scene.glplot.cameraParams;
            let point = [...[..."xyz"].map((a, i) => path[a].at(-1) * scene.dataScale[i]), 1];
            for (const matrix of [model, view, projection])
                point = point.map((_, i) => point.reduce((s, v, j) => s + matrix[4*j + i] * v, 0));
            const box = plot.querySelector("canvas").getBoundingClientRect();
            const [across, up] = [point[0] / point[3], point[1] / point[3]];
            return [box.x + box.width * (1 + across) / 2, box.y + box.height * (1 - up) / 2];
        }""")
        page.mouse.move(x, y, steps=3)
        said = surface.locator(".hovertext").text_content()
        assert said == "w₁ 6.61w₂ -4.56loss 0.066"  # after the last update; before it, 0.067


@pytest.mark.parametrize("width", [1920, 1280, 390])
def test_a_table_is_whole_or_says_that_it_is_not(visit, tour, tmp_path, width):
    lockstep.compare(backends="numpy", epochs=50, report=tmp_path / "page.html")
    states = "box => [box.scrollWidth > box.clientWidth + 1, box.parentElement.matches('.cut')]"
    for path in tour, tmp_path / "page.html":
        with visit(path, width) as page:
            page.add_style_tag(content="body { font-family: 'DejaVu Sans' }")
            page.wait_for_timeout(200)
            for is_cut, says_so in (box.evaluate(states) for box in page.locator(".scrolls").all()):
                assert is_cut == says_so
                assert width < 1000 or not is_cut
            assert path == tour or page.get_by_role("cell", name="7", exact=True).count() == 1


def test_bad_input_replaces_the_last_page_but_no_other_file(visit, tmp_path, write):
    page, notes = tmp_path / "page.html", write("notes.html", "mine")
    lockstep.compare(backends="numpy", report=page)
    for path in page, notes:
        with pytest.raises(lockstep.InputError):
            lockstep.compare(backends="numpy", lr=-1, report=path)
    assert notes.read_text() == "mine"
    with visit(page) as opened:
        assert "positive finite" in opened.locator(".verdict.error").inner_text()
        assert opened.locator("time").inner_text().startswith(str(date.today().year))


def test_plots_keep_what_matters(checked):
    def train(problem, recipe, last=1.0):
        yield 1.0, {k: v + (last if k == "t9" else 1) for k, v in problem.start.items()}

    problem = lockstep.Problem(
        np.zeros((1, 1)), np.zeros(1), {f"t{i}": np.ones(3) for i in range(10)}
    )
    result = checked(partial(train, last=2), train, problem, lockstep.Recipe())
    (paths,) = (own for own in figures(result) if own.caption.startswith("The parameters"))
    assert "‖t9‖" in [trace["name"] for trace in paths.data]

    random = np.random.default_rng(0)
    table = {
        f"{'a_very_long_shared_beginning_' * 2}{i}": random.normal(size=900) for i in range(70)
    }
    table["town"] = random.choice(["Ayr", "Bath"], 900)
    table["real"] = 1e6 * random.normal(size=900)
    table["y"] = table["real"] / 3e5 + random.logistic(size=900) > 1
    for options in {}, {"l2": 0.01}:
        fit = lockstep.train(table, **options)
        drawn = next(iter(figures(fit)))
        names = drawn.layout["yaxis"]["ticktext"]
        assert (len(set(names)), names[np.argmax(drawn.data[0]["x"])]) == (60, "real")
    assert f"against {1 - table['y'].mean():.1%} for always" in str(fit)
    assert "baseline levels: town=Ayr" in str(fit)


def test_tour(visit, tour):
    with visit(tour, width=375) as page:
        text = page.locator("main").inner_text()
        known = (
            "0.9999897169 5.402552019e-05 0.288 0.343 -2.896237 -0.036893 19.479386 0.067141 "
            "6.606076 0.71079617 0.70731657"
        )
        assert [value for value in known.split() if value not in text] == []
        assert "From update 9 on, 17 points" in text
        assert [
            page.locator(kind).count() for kind in ("h2", ".plot", ".sources pre", "merror")
        ] == [9, 15, 3, 0]
        assert "∂J/∂b\t6\t6\t6" in text
        for row in page.locator("tr", has_text="∂L/").all_inner_texts():
            assert len(set(row.split("\t")[1:])) == 1


def test_tour_without_a_framework(write, tmp_path, monkeypatch):
    write("sitecustomize.py", "import sys\nsys.modules['tensorflow'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert lockstep.tour(tmp_path / "tour.html", backends="tf").absent == {"tf": "not installed"}
    assert "TensorFlow (not installed), PyTorch (left out)" in (tmp_path / "tour.html").read_text(
        encoding="utf-8"
    )


def test_a_mismatch_shows_its_lines_and_its_wrong_tensor_on_the_first_screen(visit, tmp_path):
    reference, page = SimpleNamespace(train=in_torch, setup=set_up), tmp_path / "page.html"
    result = lockstep.check(partial(in_torch, fault="backward"), reference=reference, report=page)
    layers, tensors, *_ = figures(result)
    gaps = dict(zip(layers.layout["yaxis"]["ticktext"], layers.data[0]["x"], strict=True))
    assert list(gaps)[:2] == ["blocks.0.norm", "blocks.0.up"]
    assert tensors.layout["yaxis"]["ticktext"][0] == result.tensors[0].name
    with visit(page) as shown:
        assert "Halved.apply(h)" in shown.locator(".places .blamed").last.inner_text()
        wrong = shown.locator(".verdict").get_by_text(result.tensors[0].name)
        assert wrong.bounding_box()["y"] < 800
