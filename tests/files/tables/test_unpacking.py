"""Archives, workbooks, encodings and standard input."""

import bz2
import datetime
import gzip
import io
import lzma
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import xlwt

from svm_cvx import InvalidProblemError
from svm_cvx.files.tables import unpacking

ROWS = [
    ["Größe", "ville", "y"],
    [1.5, "Nîmes", "sí"],
    [1 / 3, "Århus", "no"],
    [-300, "Nîmes", "no"],
]
TEXT = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
BYTES = TEXT.encode()


def zipped(**parts):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def written(save):
    save(file := io.BytesIO())
    return file.getvalue()


def xlsx(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return written(book.save)


def xls():
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for (i, j), cell in np.ndenumerate(np.array(ROWS, object)):
        sheet.write(i, j, cell)
    return written(book.save)


FILES = {
    "windows.csv": lambda: TEXT.encode("cp1252"),
    "unicode.txt": lambda: TEXT.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "data.csv.zip": lambda: zipped(data=BYTES),
    "finder.ZIP": lambda: zipped(**{"d/": "", "d/t.csv": BYTES, "__MACOSX/d/._t.csv": "x"}),
    "data.csv.xz": lambda: lzma.compress(BYTES),
    "data.xlsx": lambda: xlsx(data=ROWS),
    "titled.xlsx": lambda: xlsx(data=[["Survey"], [], *([None, *row] for row in ROWS)]),
    "second.xlsx": lambda: xlsx(notes=[["Größe", "in cm"]], data=ROWS),
    "text.xlsx": lambda: xlsx(data=[[str(cell).replace(".", ",") for cell in row] for row in ROWS]),
    "data.xls": xls,
    "book.zip": lambda: zipped(book=xlsx(data=ROWS)),
    "data.parquet.gz": lambda: gzip.compress(pd.DataFrame(ROWS[1:], columns=ROWS[0]).to_parquet()),
}


@pytest.mark.parametrize("name", FILES)
def test_each_reads_like_the_clean_file(read, name):
    data = read(FILES[name](), name)
    assert data.feature_names == ["Größe", "ville=Nîmes", "ville=Århus"]
    assert data.X.tolist() == [[1.5, 1, 0], [1 / 3, 0, 1], [-300, 1, 0]]
    assert data.y.tolist() == ["sí", "no", "no"]
    assert any("Windows-1252" in note for note in data.notes) == (name == "windows.csv")


def test_valid_utf8_is_never_taken_for_anything_else():
    rng = np.random.default_rng(0)
    letters = list("aZ9 ,\n\x1bµ°±é€ßŁж東😀★\u00a0")
    for _ in range(500):
        text = "x,y\n" + "".join(rng.choice(letters, rng.integers(1, 12)))
        assert unpacking.text_of(text.encode(), None) == (text, ())


def test_another_encoding_can_be_named(read):
    content = "x,都市\n1,東京\n2,大阪\n".encode("shift_jis")
    assert read(content, encoding="shift_jis").y.tolist() == ["東京", "大阪"]
    for name in ("utf-8", "no-such"):
        with pytest.raises(InvalidProblemError, match=f"not text in '{name}'"):
            read(content, encoding=name)


def test_a_workbook_has_dates_gaps_and_other_sheets(read):
    rows = [["day", "x", "y"], [datetime.datetime(1970, 1, 2, 12), None, 0]]
    data = read(
        xlsx(one=[*rows, [datetime.date(1970, 1, 4), 1.234, 1]], two=[["A note"]]), missing="impute"
    )
    assert data.X.tolist() == [[1.5, 1.234], [3, 1.234]]
    assert data.notes[0] == "Read the largest sheet, 'one', and not two."


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :]


def far_cell():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    return written(book.save)


FAULTY = {
    "two.zip": (lambda: zipped(a=BYTES, b=BYTES), r"holds 2 files, \['a', 'b'\]"),
    "changed.zip": (lambda: flipped(zipped(data=BYTES), 50), "its part 'data' is damaged"),
    "short.zip": (lambda: zipped(data=BYTES)[:-30], "damaged"),
    "short.xlsx": (lambda: xlsx(data=ROWS)[:-300], "damaged"),
    "short.xls": (lambda: xls()[:700], "not a workbook"),
    "letter.docx": (lambda: zipped(text=BYTES), "not a workbook"),
    "far.xlsx": (far_cell, "limit"),
    "short.gz": (lambda: gzip.compress(BYTES)[:-12], "damaged"),
    "plain.gz": (lambda: BYTES, "Not a gzipped file"),
    "changed.bz2": (lambda: flipped(bz2.compress(BYTES), 30), "Invalid data"),
    "changed.xz": (lambda: flipped(lzma.compress(BYTES), 60), "damaged"),
    "short.parquet": (lambda: pd.DataFrame({"a": [1]}).to_parquet()[:-9], "not readable Parquet"),
    "a.npz": (lambda: written(lambda file: np.savez(file, X=[1])), "NumPy.*numpy.load"),
    "a.npy": (lambda: written(lambda file: np.save(file, [1])), "NumPy.*numpy.load"),
    "a.mat": (lambda: written(lambda file: scipy.io.savemat(file, {"X": 1})), "MATLAB.*loadmat"),
}


@pytest.mark.parametrize("name", FAULTY)
def test_the_cause_is_named(read, name):
    content, message = FAULTY[name]
    with pytest.raises(InvalidProblemError, match=message):
        read(content(), name)


@pytest.mark.parametrize("name", ["data.csv.zip", "data.csv.xz", "data.xlsx"])
def test_what_unpacks_past_the_limit_is_refused(read, name, monkeypatch):
    monkeypatch.setattr(unpacking, "MAX_UNPACKED_BYTES", len(BYTES) - 1)
    with pytest.raises(InvalidProblemError, match="unpacks to more than the limit"):
        read(FILES[name](), name)


def test_standard_input():
    script = "import svm_cvx; print(svm_cvx.read_data('-').X.shape)"
    for content in (BYTES, xlsx(data=ROWS)):
        done = subprocess.run([sys.executable, "-c", script], input=content, capture_output=True)
        assert done.stdout.strip() == b"(3, 3)"
