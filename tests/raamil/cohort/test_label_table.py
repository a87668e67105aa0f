import csv
import io
import unicodedata
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from raamil import InputError
from raamil.cohort.label_table import read_label_table
from raamil.cohort.patients import Reading
from raamil.tables.spreadsheets import csv_bytes, escape, unescape

ROWS = [("007", "Lésion"), ("7", "OPMD (mild), grade 1"), ("NA", "1")]
PLAIN = 'patient_id,label\n007,Lésion\n7,"OPMD (mild), grade 1"\nNA,1\n'
TABS = "patient_id\tlabel\r\n007\tLésion\r\n7\tOPMD (mild), grade 1\r\nNA\t1\r\n"


def read(folder, content, **options):
    (folder / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_label_table(folder / "labels.csv", Reading(folder, **options))


def pairs(table):
    assert table.errors == []
    return [(row.patient, row.label) for row in table.lines]


FORMS = {
    "plain": PLAIN,
    "BOM": PLAIN.encode("utf-8-sig"),
    "UTF-16": TABS.encode("utf-16"),
    "UTF-16 with no BOM": TABS.encode("utf-16-be"),
    "Windows": PLAIN.encode("cp1252"),
    "semicolons": "sep=;\n" + TABS.replace("\t", ";"),
    "pipes": TABS.replace("\t", " | "),
    "old Mac lines": PLAIN.replace("\n", "\r"),
    "title and empty rows": "Oral cohort, 2026\n,\n\n" + PLAIN.replace("\n", "\n,\n\n"),
    "stray spaces": ' Patient ID , DIAGNOSIS \n 007 ,Lésion\u00a0\n7, "OPMD (mild), grade 1" \nNA ,1\n',
    "other headers": PLAIN.replace("patient_id,label", "PATIENT,Class"),
    "two tables pasted together": PLAIN.replace("NA,", "patient_id,label\nNA,"),
    "decomposed accents": unicodedata.normalize("NFD", PLAIN),
    "Excel's text formula": PLAIN.replace("007", '="007"'),
}


@pytest.mark.parametrize("form", FORMS)
def test_tables_as_people_save_them(tmp_path, form):
    assert pairs(read(tmp_path, FORMS[form])) == ROWS


@pytest.mark.parametrize(
    ("encoding", "labels"), [("cp1251", ["норма", "рак"]), ("cp932", ["正常な細胞", "扁平上皮がん"])]
)
def test_other_windows_encodings_are_read_with_a_warning(tmp_path, encoding, labels):
    table = read(tmp_path, ("id,label\n" + "".join(f"P{n},{labels[n % 2]}\n" for n in range(20))).encode(encoding))
    assert [label for _, label in pairs(table)[:2]] == labels
    assert encoding in str(table.warnings[0])


def test_a_workbook_with_notes_numbers_and_merged_cells(tmp_path):
    workbook = Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("cases")
    for row in [
        ["Cohort"],
        [],
        [None, "Case ID", "Diagnosis"],
        [None, "007", 1.0],
        [None, 8, None],
        [None, 9.0, "=1+1"],
    ]:
        sheet.append(row)
    sheet["C6"].data_type = "s"
    sheet.merge_cells("C4:C5")
    sheet["B1048576"].number_format = "0.0"
    workbook.save(tmp_path / "labels.xlsx")
    assert pairs(read_label_table(tmp_path / "labels.xlsx")) == [("007", "1"), ("8", "1"), ("9", "=1+1")]


def test_an_xls_workbook():
    """The file is ``ROWS`` as xlwt writes them, with 7 and 1 as numbers."""
    assert pairs(read_label_table(Path(__file__).with_name("labels.xls"))) == ROWS


def rewritten_workbook(changes):
    workbook, plain, changed = Workbook(), io.BytesIO(), io.BytesIO()
    for row in [("patient_id", "label"), *ROWS]:
        workbook.active.append(row)
    workbook.save(plain)
    with zipfile.ZipFile(plain) as reading, zipfile.ZipFile(changed, "w") as target:
        parts = {name: reading.read(name).decode() for name in reading.namelist()}
        for old, new in changes.items():
            assert any(old in text for text in parts.values())
            parts = {name: text.replace(old, new) for name, text in parts.items()}
        for name, text in parts.items():
            target.writestr(name, text)
    return changed.getvalue()


def test_a_strict_xlsx_workbook(tmp_path):
    parts = ("spreadsheetml/{}main", "officeDocument/{}relationships")
    strict = {
        f"schemas.openxmlformats.org/{part.format('2006/')}": f"purl.oclc.org/ooxml/{part.format('')}" for part in parts
    }
    assert pairs(read(tmp_path, rewritten_workbook(strict))) == ROWS


def test_a_workbook_that_is_formatted_down_to_its_last_row(tmp_path):
    empty = "".join(f'<row r="{number}"><c r="A{number}" s="0"/></row>' for number in range(5, 2**20 + 1))
    assert pairs(read(tmp_path, rewritten_workbook({"</sheetData>": f"{empty}</sheetData>"}))) == ROWS


def test_unusual_headers_need_their_flags(tmp_path):
    content = "Nr;Befund;id\nP1;A;0\n"
    with pytest.raises(InputError, match=r"labels\.csv.*Nr, Befund.*--id-column"):
        read(tmp_path, content)
    assert pairs(read(tmp_path, content, id_column="nr", label_column="Befund")) == [("P1", "A")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,label\nP1,OPMD, mild\n", "row 2: there are more cells"),
        ('id,label\nP1,"A\nP2,B\n', "row 2: its quotes"),
        ("id,label,Label\nP1,A,B\n", "have one name"),
        ("id,label\n", "no rows"),
        ("id,diagnosis,class\nP1,A,x\nP2,A,y\n", "either could be the label"),
    ],
)
def test_an_ambiguous_table_is_an_error(tmp_path, content, message):
    assert message in str(read(tmp_path, content).errors[0])


def test_a_choice_between_two_label_columns_is_announced(tmp_path):
    table = read(tmp_path, "id,diagnosis,label\nP1,A,B\n")
    assert pairs(table) == [("P1", "B")]
    assert "--label-column" in str(table.warnings[0])


@pytest.mark.parametrize("content", [b"", b"\xd0\xcf\x11\xe0junk", b"PK\x03\x04junk", bytes(range(256))])
def test_what_is_no_table_is_refused_by_name(tmp_path, content):
    with pytest.raises(InputError, match=r"labels\.csv"):
        read(tmp_path, content)


cells = st.text("abZ07 ,;|\t\"'=+-@.é癌", min_size=1, max_size=8).map(str.strip).filter(bool)
rows = st.lists(st.tuples(cells, cells), min_size=1, max_size=8)


@given(rows, st.sampled_from(",;\t|"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from([0, 1]))
def test_any_text_survives_any_separator_and_encoding(tmp_path_factory, rows, separator, encoding, quoting):
    text = io.StringIO()
    escaped = [[escape(cell) for cell in row] for row in rows]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([["Title"], ["Patient ID", "Label"], *escaped])
    assert pairs(read(tmp_path_factory.mktemp("table"), text.getvalue().encode(encoding))) == rows


@given(rows)
def test_our_csv_holds_no_formula_and_reads_back(tmp_path_factory, rows):
    content = csv_bytes(["patient_id", "label"], rows)
    written = [cell for row in csv.reader(io.StringIO(content.decode())) for cell in row]
    assert not any(cell.startswith(tuple("=+-@")) for cell in written)
    assert [unescape(cell) for cell in written[2:]] == [cell for row in rows for cell in row]
    assert pairs(read(tmp_path_factory.mktemp("table"), content)) == rows


@pytest.mark.parametrize(
    ("piece", "count", "message"),
    [("\n", 2_000_000, "2,000,000 lines"), (",", 1_000_001, "1,000,000 characters"), ("x", 2**26, "64 MiB")],
)
def test_a_table_past_a_limit_is_refused(tmp_path, piece, count, message):
    with pytest.raises(InputError, match=f"labels.csv .* over {message}"):
        read(tmp_path, PLAIN + piece * count)


def test_more_patients_than_the_limit_are_refused(tmp_path):
    with pytest.raises(InputError, match="over 150,000 patient ids"):
        read(tmp_path, "id,label\n" + "".join(f"{number},A\n" for number in range(150_001)))
