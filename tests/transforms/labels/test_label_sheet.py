import json

import pytest

from edusieve.models.errors import EdusieveError
from edusieve.models.oracle.answers import Example
from edusieve.models.sieve.sieve import Entry
from edusieve.transforms.inputs.storage import Folder
from edusieve.transforms.labels import spreadsheet
from edusieve.transforms.labels.label_sheet import LabelSheet, read_sheet
from edusieve.transforms.labels.reading import LabelSource


def merged(tmp_path, text, *drawn):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    return LabelSheet(Folder(str(tmp_path)), [], 1500).merge(drawn)


def test_a_page_is_found_again_after_a_spreadsheet_has_saved_it(tmp_path):
    page = Example("=Caf\u00e9\nmenu ")
    [entry] = merged(tmp_path, 'TEXT;Label;Audit\r\n"=Cafe\u0301\r\nmenu";1;Yes\r\n', page)
    assert (entry.page, entry.passes, entry.audit) == (page, True, True)


def test_a_correction_outlasts_files_of_labels_that_disagree(tmp_path):
    given = []
    for label in ("PASS", "FAIL"):
        (path := tmp_path / f"{label}.csv").write_text(f"text,label\na,{label}\n")
        given.append(LabelSource.of(spreadsheet.find(str(path)), ["text"], ["label"]))
    first = LabelSheet(Folder(str(tmp_path)), given, 1500)
    assert first.merge([])[0].passes is False
    (tmp_path / "_state").mkdir()
    (tmp_path / "_state/given.json").write_text(json.dumps(first.files([])["_state/given.json"]))
    (tmp_path / "labels.csv").write_text("text,label\na,PASS\n")
    assert LabelSheet(Folder(str(tmp_path)), given, 1500).merge([])[0].passes is True


@pytest.mark.parametrize(
    ("row", "own", "message"),
    [
        ("7,Tōkyō,FAIL,PASS", [], "id '7': `oracle` was changed"),
        (
            "7,T?ky?,PASS,FAIL",
            [Entry(Example("T?ky?", "7"), True)],
            "id '7': `text` was changed",
        ),
    ],
)
def test_a_correction_that_would_go_unheeded_is_refused(tmp_path, row, own, message):
    (tmp_path / "labels.csv").write_bytes(f"id,text,label,oracle\n{row}\n".encode())
    paid = Entry(Example("Tōkyō", "7"), False, oracle=False)
    with pytest.raises(EdusieveError, match=message):
        LabelSheet(Folder(str(tmp_path)), [], 1500).files([paid, *own])


def test_notes_in_a_column_with_no_name_are_kept(tmp_path):
    (tmp_path / "labels.csv").write_text("text,label,,\na,PASS,,\nb,FAIL,an advert,\n")
    entries = [Entry(Example("a"), True), Entry(Example("b"), False)]
    saved = LabelSheet(Folder(str(tmp_path)), [], 1500).files(entries)["labels.csv"].decode()
    assert [line.split(",")[8:] for line in saved.splitlines()] == [
        ["column 3"],
        [""],
        ["an advert"],
    ]


def test_a_file_of_examples_with_no_label_is_refused(tmp_path):
    (path := tmp_path / "mine.csv").write_text("text,label\na,\n")
    given = LabelSource.of(spreadsheet.find(str(path)), ["text"], ["label"])
    with pytest.raises(EdusieveError, match=r"mine\.csv has nothing in `label`"):
        LabelSheet(Folder(str(tmp_path)), [given], 1500)


def test_grades_pass_above_the_cut(tmp_path):
    entries = merged(tmp_path, "text,label\na,1\nb,3\nc,PASS\n")
    assert {entry.page.text for entry in entries if entry.passes} == {"b", "c"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('text,label\n"a,PASS\n', "unclosed double quote.*Mend it, or delete it"),
        ("text,label\n,PASS\n", "row 1: `label` has no text"),
        ("text,label\na,PASS\na,FAIL\n", "row 2: `label` differs"),
        ("text,label\na,maybe\n", "row 1: `label` is 'maybe'"),
        ("text,label\na,7\n", "row 1: `label` is 7"),
        ("text,verdict\na,PASS\n", "needs its columns"),
    ],
)
def test_a_doubtful_sheet_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(EdusieveError, match=message):
        merged(tmp_path, text)


def test_a_correction_outlasts_a_change_in_how_much_the_oracle_sees(tmp_path):
    text = "word " * 1000
    (path := tmp_path / "mine.csv").write_text(f"text,label\n{text},PASS\n")
    output, reading = Folder(str(tmp_path / "out")), ([str(path)], ["text"], ["label"])
    given = read_sheet(output, *reading, 3000).files([])["_state/given.json"]
    output.write_json("_state/given.json", given)
    output.write("labels.csv", f"text,label\n{text},FAIL\n".encode())
    assert [entry.passes for entry in read_sheet(output, *reading, 1500).merge([])] == [False]


def test_ones_beside_a_file_of_grades_are_refused(tmp_path):
    (tmp_path / "high.csv").write_text("text,label\na,4\nb,3\n")
    (tmp_path / "low.csv").write_text("text,label\nc,1\nd,0\n")
    with pytest.raises(EdusieveError, match=r"low\.csv has only the labels 0 and 1"):
        read_sheet(Folder(str(tmp_path / "out")), [str(tmp_path)], ["text"], ["label"], 1500)
