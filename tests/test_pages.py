"""The pages, in a real Chromium."""

import os
import shutil
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import impl_numpy
import lockstep
from lockstep.cases import generated
from lockstep.reporting.figures import figures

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
    def opened(path, width=1280):
        page, problems = browser.new_page(viewport={"width": width, "height": 800}), []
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
            "[...document.querySelectorAll('.plot')].every(p => p.querySelector('.trace, canvas'))"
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
        before, rail = page.evaluate(boundary), page.locator(".slider-rail-touch-rect")
        rail.click(position={"x": 0.8 * rail.bounding_box()["width"], "y": 10}, force=True)
        page.wait_for_function(f"before => {boundary} !== before", arg=before)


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


def test_tour(visit, tmp_path):
    assert lockstep.tour(tmp_path / "tour.html").absent == {}
    with visit(tmp_path / "tour.html", width=375) as page:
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
