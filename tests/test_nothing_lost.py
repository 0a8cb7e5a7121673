"""No row, column or value is lost on the way in or out, and no column is fitted by mistake."""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import impl_numpy
import lockstep
from lockstep import InputError, Problem
from lockstep.fitting import spool
from lockstep.options import Options
from lockstep.tables import delimited
from lockstep.tables.loading import load

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 600)).round(4)
Y = (A - B + RANDOM.logistic(size=600) > 0).astype(int)


def read(source, **options):
    return load(source, Options.of(options))


def text(separator=",", **columns):
    rows = (separator.join(map(str, row)) for row in zip(*columns.values(), strict=True))
    return "\n".join([separator.join(columns), *rows]) + "\n"


def with_cells(values, changes):
    return [changes.get(row, value) for row, value in enumerate(values)]


@pytest.fixture(params=["whole", "pieces"])
def in_pieces(request, monkeypatch):
    if request.param == "pieces":
        monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 5000)


@pytest.mark.usefixtures("in_pieces")
@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize("rows", [[5], [299], [299, 450]], ids=str)
def test_an_open_quote_is_an_error_with_its_line(write, separator, rows):
    notes = with_cells(["ok"] * 600, dict.fromkeys(rows, '"urgent'))
    path = write("data.csv", text(separator, a=A, b=B, y=Y, note=notes))
    with pytest.raises(InputError, match=f"Line {rows[0] + 2} opens a quote"):
        read(path, target="y", features="a,b")


@pytest.mark.parametrize("changes", [{100: '"open', 500: 'pipe 6"'}, {300: '"', 301: '"'}], ids=str)
def test_a_quote_that_a_later_inch_mark_closes_is_open_too(write, changes):
    with pytest.raises(InputError, match=f"Line {min(changes) + 2} opens a quote"):
        read(write("a.csv", text(a=A, note=with_cells(["ok"] * 600, changes), y=Y)), exclude="note")
    address = with_cells(["ok"] * 600, {100: '"Flat 2, Mill Lane\nBath, Avon, UK"'})
    assert len(read(write("b.csv", text(a=A, note=address, y=Y)), exclude="note").labels) == 600


def test_a_late_decimal_comma_is_not_dropped_as_missing(write):
    path = write("data.csv", text(";", amount=with_cells(range(300, 900), {500: "728,5"}), y=Y))
    with pytest.raises(InputError, match=r"line 502.*--decimal"):
        read(path, drop_missing=True)


@pytest.mark.usefixtures("in_pieces")
@pytest.mark.parametrize("separator", [";", "\t"])
def test_the_decimal_mark_is_judged_on_the_whole_file(write, separator):
    amounts = with_cells(range(300, 900), {590: "1.016"})
    with pytest.raises(InputError, match=r"line 592: 1\.016 may have"):
        read(write("a.csv", text(separator, amount=amounts, y=Y)))
    shown_late = with_cells(amounts, {0: "2.500", 599: "0.5"})
    assert read(write("b.csv", text(separator, amount=shown_late, y=Y))).features[590] == 1.016


def test_text_in_the_first_rows_does_not_make_numbers_into_levels(write):
    path = write("data.csv", text(x=["unknown"] * 200 + [1, 2, 3, 4] * 100, y=Y))
    with pytest.raises(InputError, match="line 2, column 'x': 'unknown' is text"):
        read(path)
    assert read(path, categorical="x").features.shape == (600, 4)


def test_a_header_is_found_though_its_last_name_is_a_class(write):
    fit = lockstep.train(write("data.csv", text(a=A, b=B, spam=np.where(Y, "spam", "ham"))))
    swapped = write("new.csv", "b,a,spam\n-2,2,spam\n2,-2,ham\n0,1,spam\n")
    assert lockstep.predict(fit, swapped).classes.tolist() == ["spam", "ham", "spam"]


@pytest.mark.parametrize(
    ("name", "values", "is_feature"),
    [
        ("rownames", np.arange(1, 601), False),
        ("x", RANDOM.permutation(600), False),
        ("", np.arange(600) * 3 + 7, False),
        ("Unnamed: 0", np.arange(600) * 3, False),
        ("index", np.arange(600) * 3, False),
        ("", A / 2 + B**2, True),
        ("year", np.arange(1400, 2000), True),
        ("", with_cells(range(600), {599: 7}), True),
    ],
)
def test_a_column_that_only_counts_the_rows_is_no_feature(write, name, values, is_feature):
    path = write("data.csv", text(**{name: values}, a=A, y=Y))
    fit = lockstep.train(path)
    assert (len(fit.coefficients), bool(fit.data.notes)) == (1 + is_feature, not is_feature)
    assert len(lockstep.train(path, features="1,a").coefficients) == 2


@pytest.mark.parametrize(("name", "values"), [("id", np.arange(600)), ("", B)])
def test_a_trace_keeps_the_columns_that_it_was_made_with(write, tmp_path, name, values):
    path = write("data.csv", text(**{name: values}, a=A, y=Y))
    used = "1,a" if name else "a"  # what 0.1.0 took, and so what its saved runs hold
    lockstep.check(impl_numpy.train, path, features=used, save=tmp_path)
    saved = json.loads((tmp_path / "port.json").read_text())
    (tmp_path / "port.json").write_text(json.dumps(saved | {"reading": {}}))
    assert lockstep.check(tmp_path / "port.csv").verdict == "match"


def test_the_index_that_pandas_stores_is_neither_target_nor_feature(tmp_path):
    frame = pl.DataFrame({"a": A, "y": Y, "__index_level_0__": np.arange(600) * 7})
    stored = {"pandas": json.dumps({"index_columns": ["__index_level_0__"]})}
    frame.write_parquet(tmp_path / "data.parquet", metadata=stored)
    for source in tmp_path / "data.parquet", tmp_path:
        data = read(source).understood()
        assert (data.features, data.target, len(data.notes)) == (["a"], "y", 1)


def test_exclude_and_keep(run, write):
    ids = [f"={90071992547409920 + row}" if row == 1 else f"00{row}" for row in range(600)]
    write("data.csv", text(id=ids, a=with_cells(A, {0: ""}), y=Y, note=["x"] * 600))
    run("train", "data.csv", "--exclude=id", "--exclude=note", "--drop-missing", "-o", "model.json")
    done = run("predict", "model.json", "data.csv", "--keep=id", "--keep=a", "--drop-missing")
    header, first, second = (line.split(",") for line in done.stdout.splitlines()[:3])
    assert header == ["id", "a", "probability", "class"]
    assert (first[0], second[:2]) == (f"'{ids[1]}", ["002", str(A[2])])


def test_collinear_columns_are_named_as_the_file_names_them():
    towns = RANDOM.choice(["Ayr", "Bath", "York"], 600)
    with pytest.raises(InputError, match=r"exists: town, code\. Leave some"):
        lockstep.train({"town": towns, "code": np.char.upper(towns), "a": A, "y": Y})


def test_a_masked_value_is_missing():
    features = np.ma.masked_greater(np.column_stack([A, B]), 2)
    masked = int(features.mask.any(axis=1).sum())
    assert len(read((features, Y), drop_missing=True).labels) == 600 - masked < 600
    for source in (
        (features, Y),
        (list(features), Y),
        Problem(features, Y),
        (A, np.ma.masked_equal(Y, 1)),
    ):
        with pytest.raises(InputError, match=r"missing|nan"):
            read(source)


def test_hive_partitions_are_columns(tmp_path):
    for town, suffix in ("New%20York", "parquet"), ("Ayr", "pq"):
        (folder := tmp_path / f"town={town}").mkdir()
        pl.DataFrame({"a": A, "y": Y}).write_parquet(folder / f"part.{suffix}")
    data = read(tmp_path).understood()
    assert (data.rows, data.features, data.target) == (1200, ["town=New York", "a"], "y")


def test_long_whole_numbers_stay_apart_as_levels(write):
    columns = {"store": 90071992547409920 + np.arange(600) % 3, "y": Y}
    for source in (
        write("data.csv", text(**columns)),
        columns,
        pl.DataFrame(columns),
        pd.DataFrame(columns),
    ):
        assert read(source, categorical="store").encoding.features == [
            "store=90071992547409921",
            "store=90071992547409922",
        ]


def test_a_workbook_with_a_hidden_sheet_and_a_spill(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "plain.xlsx") as book:
        hidden, shown = book.add_worksheet("old"), book.add_worksheet("new")
        for sheet, name in (hidden, "stale"), (shown, "fresh"):
            sheet.write_column(0, 0, [name, *A[:20]])
            sheet.write_column(0, 1, ["y", *Y[:20]])
        shown.write_formula(3, 0, "=1/0", value="#DIV/0!")
        shown.activate()
        hidden.hide()
    with (
        zipfile.ZipFile(tmp_path / "plain.xlsx") as plain,
        zipfile.ZipFile(tmp_path / "data.xlsx", "w") as spilt,
    ):
        for name in plain.namelist():
            spilt.writestr(name, plain.read(name).replace(b"#DIV/0!", b"#SPILL!"))
    data = read(tmp_path / "data.xlsx", drop_missing=True).understood()
    assert (data.features, data.rows) == (["fresh"], 19)


@pytest.mark.parametrize(
    "content",
    [
        text(" ", **{"'a'": A, "'y'": Y}),
        text(term=["x^2", "x^3"] * 300, a=A, y=Y),
        text(note=with_cells(["ok"] * 600, {3: f'"{"long " * 40_000}\nend"'}), a=A, y=Y),
    ],
    ids=["single-quotes", "like-zlib", "long-cell"],
)
def test_valid_files_open(write, content):
    assert read(write("data.txt", content), features="a", target="y").features[
        :, 0
    ].tolist() == list(A)


@pytest.mark.parametrize(
    ("column", "said"),
    [
        ([[1, 2]] * 600, "'x' has the type List"),
        (np.arange(600).astype("timedelta64[ms]"), "'x' has the type Duration"),
    ],
)
def test_a_column_is_refused_by_its_type(column, said):
    for frame in pl.DataFrame, pd.DataFrame:
        source = frame({"x": column, "a": A, "y": Y})
        with pytest.raises(InputError, match=said):
            read(source)
        assert read(source, exclude="x").encoding.features == ["a"]


def test_an_id_is_refused_on_the_first_chunk_and_a_currency_by_its_sign(write):
    with pytest.raises(InputError, match="'id' is text with at least"):
        read({"id": [f"n{row}" for row in range(6000)], "y": np.tile(Y, 10)})
    with pytest.raises(InputError, match=re.escape("without the $")):
        read(write("data.csv", 'p,y\n"$1,183.90",0\n$303.83,1\n'), decimal=".")


def test_float32_predictions_survive_a_large_offset():
    table = {"time": 1.7e12 + A, "b": B, "y": Y}
    fit = lockstep.train(table)
    single, double = (lockstep.predict(fit, table, dtype=d) for d in ("float32", "float64"))
    assert single.probabilities == pytest.approx(double.probabilities, abs=1e-3)


@pytest.fixture
def fitted(write, tmp_path):
    data = write("data.csv", text(a=A, b=B, y=np.where(Y, "はい", "\x1b[2Jno")))
    lockstep.train(data, tmp_path / "model.json")
    return [sys.executable, "-m", "lockstep", "predict", tmp_path / "model.json", data]


def test_predictions_are_utf8_and_send_no_control_character_to_a_terminal(fitted):
    piped = subprocess.check_output(fitted, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert {"はい", "\x1b[2Jno"} == {
        line.split(",")[1] for line in piped.decode().split("\n")[1:-1]
    }
    ours, theirs = os.openpty()
    with subprocess.Popen(fitted, stdout=theirs) as command:
        shown = os.read(ours, 4096)
        command.kill()
    assert (b"[2Jno" in shown, b"\x1b" in shown) == (True, False)


def limit_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))


def test_a_full_disk_is_an_error_even_unbuffered(fitted, tmp_path):
    how = {"stderr": subprocess.PIPE, "text": True, "preexec_fn": limit_files}
    how["env"] = os.environ | {"PYTHONUNBUFFERED": "1"}
    with (tmp_path / "out.csv").open("w") as file:
        done = subprocess.run(fitted, stdout=file, **how)
    assert (done.returncode, "Cannot write to standard output" in done.stderr) == (2, True)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")
def test_a_verdict_that_cannot_be_printed_is_an_error():
    line = [sys.executable, "-m", "lockstep", "compare", "--backends", "numpy"]
    with Path("/dev/full").open("w") as file:
        done = subprocess.run(line, stdout=file, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_a_full_temporary_folder_is_an_error(run, root):
    known = root / "tests/fixtures/model_run_reference.py"
    done = run("check", known, "--reference", known, preexec_fn=limit_files)
    assert (done.returncode, "TMPDIR" in done.stderr, "Traceback" in done.stderr) == (
        2,
        True,
        False,
    )


def test_predictions_that_cannot_wait_on_the_disk_are_an_error(monkeypatch, tmp_path):
    features = RANDOM.normal(size=(100, 2))
    data = features, RANDOM.random(100) < 0.5
    fit = lockstep.train(data)
    monkeypatch.setattr(spool, "MOST_BYTES_IN_MEMORY", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(InputError, match="TMPDIR"):
        lockstep.predict(fit, data)


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_closed_pipe_changes_no_verdict(form):
    theirs, ours = os.pipe()
    os.close(theirs)
    line = [sys.executable, "-m", "lockstep", "compare", "--backends", "numpy", *form]
    done = subprocess.run(line, stdout=ours, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


def test_no_output_replaces_an_input_under_another_name(run, write, tmp_path):
    data = write("data.csv", content := text(a=A, y=Y))
    os.link(data, tmp_path / "link.csv")
    (tmp_path / "parts").mkdir()
    pl.read_csv(data).write_parquet(tmp_path / "parts/one.parquet")
    with data.open() as file:
        refusals = [
            run("train", "-", "-o", "data.csv", stdin=file),
            run("train", "data.csv", "-o", "link.csv"),
            run("compare", "parts", "--report", "parts/one.parquet"),
        ]
    assert ["already in use" in done.stderr for done in refusals] == [True] * 3
    assert data.read_text() == content


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_name_that_is_not_utf8(run, tmp_path, suffix):
    name, frame = os.fsdecode(b"caf\xe9.") + suffix, pl.DataFrame({"a": A, "y": Y})
    with (tmp_path / name).open("wb") as file:
        getattr(frame, f"write_{suffix}")(file)
    done = run("compare", name, "--backends", "numpy", "--save", "runs", "--report", "page.html")
    assert (done.returncode, done.stderr) == (0, "")
    assert run("check", "runs/numpy.csv").returncode == 0
