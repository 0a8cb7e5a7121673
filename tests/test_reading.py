"""A file as people really save it gives the clean file's numbers, or a message with the cause."""

import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lockstep import InputError
from lockstep.options import Options
from lockstep.tables import dataset, delimited
from lockstep.tables.loading import load

CLEAN = (
    ""
    "size,town,age,sold\n1.5,Bath,30,no\n1250.25,York,41,yes\n-3,Bath,25,yes\n0.125,Ayr,52,no\n7,York,33,no\n"
    ""
)
FEATURES = [[1.5, 1, 0, 30], [1250.25, 0, 1, 41], [-3, 1, 0, 25], [0.125, 0, 0, 52], [7, 0, 1, 33]]
LABELS = [0, 1, 1, 0, 0]
HEADER, BODY = CLEAN.split("\n", 1)

FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "pipes": CLEAN.replace(",", "|"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "decimal comma, grouped": CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
    "grouped": CLEAN.replace("1250.25", '"1,250.25"'),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "padded": CLEAN.replace(",", " , "),
    "quoted": '"' + CLEAN.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on the header": f"{HEADER},\n{BODY}",
    "title": "Sales, spring 2026\n\n" + CLEAN,
    "padded title": "Sales,,,\nYear,2026,,\n,,,\n" + CLEAN,
    "title with numbers": "Year,2026,7\n" + CLEAN,
    "a column named Na": CLEAN.replace("size", "Na"),
    "empty rows": "\n" + CLEAN.replace("yes\n", "yes\n\n,,,\n") + "\n\n",
    "no header": BODY,
    "title and no header": "Sales\n" + BODY,
    "letter case": CLEAN.replace("Bath,25,yes", "BATH,25,Yes"),
    "another spelling": CLEAN.replace("Bath,25", "Ｂath.,25"),
    "index column": "".join(
        f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())
    ),
    "row names": HEADER + "".join(f"\n{i + 1},{line}" for i, line in enumerate(BODY.splitlines())),
    "gzip": gzip.compress(CLEAN.encode()),
}


def read(source, **options):
    return load(source, Options.of(options))


def assert_clean(dataset):
    assert (dataset.features.tolist(), dataset.labels.tolist()) == (FEATURES, LABELS)


@pytest.mark.parametrize("form", FORMS)
def test_text_forms(write, form):
    assert_clean(read(write("data.csv", FORMS[form])))


def test_other_sources(tmp_path):
    frame = pl.read_csv(CLEAN.encode())
    frame.write_parquet(tmp_path / "data.parquet")
    frame.write_excel(tmp_path / "data.xlsx", position="B3")
    np.savez(tmp_path / "data.npz", **{column.name: np.array(column.to_list()) for column in frame})
    pandas = pd.read_csv(io.StringIO(CLEAN))
    pairs = (np.array(FEATURES), LABELS), (pandas.iloc[:, :3], pandas["sold"])
    for source in *tmp_path.iterdir(), frame, pandas, *pairs, np.column_stack([FEATURES, LABELS]):
        assert_clean(read(source))


def test_workbook_keeps_its_digits(tmp_path):
    values = [1.234567890123e-12, 0.1234567890123456]
    pl.DataFrame({"x": values, "y": [0, 1]}).write_excel(tmp_path / "data.xlsx")
    assert read(tmp_path / "data.xlsx").features[:, 0].tolist() == values


def test_standard_input(run):
    assert (
        run("compare", "-", "--backends", "numpy", "--json", input=CLEAN).json["data"]["rows"] == 5
    )


def test_what_was_understood(write):
    dataset = read(write("data.csv", CLEAN), target="SOLD", features="3,Town", positive="no")
    assert dataset.encoding.features == ["age", "town=Bath", "town=York"]
    assert (dataset.encoding.positive, dataset.notes) == ("no", ["Not used: size."])


@pytest.mark.parametrize(
    "pair",
    [(0, 1), (-1, 1), (1, 2), (9, 10), ("false", "TRUE"), ("B", "M"), ("0.0", "1.0")],
    ids=str,
)
def test_the_later_label_is_positive(write, pair):
    assert read(
        write("data.csv", f"x,y\n1,{pair[1]}\n2,{pair[0]}\n3,{pair[0]}\n")
    ).labels.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (CLEAN + "\n\n#N/A,Ayr,1,no\n", "line 9, column 'size': the value is missing"),
        (CLEAN + "1,,1,no\n", "line 7, column 'town'"),
        (CLEAN + "1,Ayr\n", "line 7, column 'age'"),
        (CLEAN + "inf,Ayr,1,no\n", "line 7, column 'size'"),
        (CLEAN + "1,Ayr,1,no,extra\n", "Line 7 has more values"),
        (CLEAN + "1,Ayr,1,maybe\n", "'maybe', first on line 7"),
        (CLEAN.replace("1.5", "oops"), "line 2, column 'size'"),
        (CLEAN.replace("Ayr", '"Ayr\nnorth"') + "x,Ayr,1,no\n", "line 8, column 'size'"),
        ("x,y\noops,no\n1,yes\n2,no\n3,no\n", "line 2, column 'x'"),
        ("x;y\n1,234;0\n2,500;1\n", "--decimal"),
        ("x;y\n1.787;0\n25;1\n", "--decimal"),
        ("a,b,y\n-,-,flag\n1,2,0\n2,1,1\n", "line 2, column 'a'"),
        ("1,,0\n2,,1\n", "line 1, column 'column2'"),
        ("x,y\n-,0\n-,1\n-,0\n2.5,1\n", "line 2, column 'x'"),
        ("x,y\n" + "".join(f"{i % 20} kg,{i % 2}\n" for i in range(99)), "look like numbers"),
        ("x,y\n$5,0\n$5,1\n$7,1\n", "line 2, column 'x'"),
        ("id,y\n" + "".join(f"n{i},{i % 2}\n" for i in range(9)), "'id' is text with 9 different"),
        ("x,x,y\n1,2,0\n2,1,1\n", "Several columns are named 'x'"),
        ("café,y\n1,0\n".encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (gzip.compress(CLEAN.encode())[:40], "Cannot read"),
        (b"PAR1 broken", "Cannot read"),
        (b"PK\x03\x04 broken", "Cannot read"),
    ],
)
def test_faults_are_named(write, content, said):
    with pytest.raises(InputError, match=said):
        read(write("data.csv", content))


def test_nothing_vanishes_unreported(write):
    dataset = read(
        write("data.csv", "x,k,y\n1,5,0\n,5,1\n2,5,1\n\n3,5,oops\n4,5,0\n"), drop_missing=True
    )
    assert dataset.features.tolist() == [[1], [2], [4]]
    assert [note.split(" row")[0] for note in dataset.notes] == [
        "Passed over 1 empty",
        "Dropped 2",
        "Left out as constant: k.",
    ]


def test_options_settle_what_is_ambiguous(write):
    assert read(write("a.csv", "x;y\n1,234;0\n2,500;1\n"), decimal=",").features.tolist() == [
        [1.234],
        [2.5],
    ]
    assert read(write("b.csv", "x;y\n1,234;0\n2,500;1\n"), decimal=".").features.tolist() == [
        [1234],
        [2500],
    ]
    assert read(write("c.csv", "2019,2020\n1,0\n2,1\n"), header=True).encoding.target == "2020"
    assert read(write("d.csv", "k,y\n10,0\n2,1\n2.0,0\n"), categorical="k").encoding.features == [
        "k=10"
    ]
    assert_clean(read(write("e.csv", CLEAN.encode("utf-16")), encoding="utf-16"))


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.array([{}, {}]), y=np.zeros(2))
    with pytest.raises(InputError, match="pickled"):
        read(tmp_path / "data.npz")


def test_chunks_and_limits(write, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 300)
    content = CLEAN + BODY * 40 + '1,"Wick\nnorth",9,no\n' + BODY * 40
    assert read(write("data.csv", content)).features.shape == (406, 5)
    with pytest.raises(InputError, match="line 409,"):
        read(write("data.csv", content + "x,Ayr,1,no\n"))
    monkeypatch.setattr(dataset, "MAX_VALUES", 100)
    with pytest.raises(InputError, match="past the limit"):
        read(write("data.csv", content))


@given(
    values=st.lists(
        st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=2, max_size=9
    ),
    separator=st.sampled_from(",;\t "),
)
def test_numbers_survive_exactly(tmp_path_factory, values, separator):
    rows = [(0.5, 0.25), (1.5, 2.5), *values]
    path = tmp_path_factory.mktemp("numbers") / "data.txt"
    path.write_text(
        "\n".join(separator.join(map(repr, (*row, i % 2))) for i, row in enumerate(rows))
    )
    assert read(path).features.tolist() == list(map(list, rows))
