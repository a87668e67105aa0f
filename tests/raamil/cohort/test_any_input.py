"""Whatever a table or a folder holds, the answer is a cohort or an ``InputError``."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from raamil import InputError
from raamil.cohort.label_table import read_label_table
from raamil.cohort.layouts import list_cohort, list_files
from raamil.cohort.patients import Reading
from raamil.split import draw_split

HEADERS = ["patient_id", "id", "label", "diagnosis", "slide_id", "image_id", "path", "split", "fold", "site", "x", ""]
NAMES = ["P1", "p1", "P2", "007", "7", "0", "A", "B", "train", "test", "images", "masks", "h5_files", "a", "é ²"]
FILES = ["a.png", "P1.png", "P2_mask.png", "7.tif", "a.svs", "a.mrxs", "P1.h5", "a.pt", "scale.png", "notes.txt"]
ODD_CELLS = ["", "NA", "1.0", "-1", "Total", '"', ".", "..", "P1/a.png", "C:\\P1\\a.png", "a\0b", "x" * 300]

cells = st.sampled_from(NAMES + FILES + ODD_CELLS) | st.text("ab1,;'\"=\n\r\t²癌", max_size=4)
paths = st.tuples(st.lists(st.sampled_from(NAMES), max_size=4), st.sampled_from(FILES))


@st.composite
def tables(draw):
    header = draw(st.lists(st.sampled_from(HEADERS), max_size=3))
    header += draw(st.sampled_from([["patient_id", "label"], ["slide_id", "label"], ["label"], ["id"]]))
    rows = draw(st.lists(st.lists(cells, min_size=len(header) - 1, max_size=len(header)), max_size=6))
    separator = draw(st.sampled_from(",;\t"))
    text = "\n".join(separator.join(row) for row in [header, *rows])
    return text.encode(draw(st.sampled_from(["utf-8", "utf-16", "gb18030"])))


@settings(max_examples=200)
@given(
    st.tuples(tables() | st.just(b""), st.binary(max_size=30)).map(b"".join),
    st.sampled_from([None, None, "cp1250", "utf-16", "no such", "hex"]),
    st.sampled_from([None, None, "x", "label", ""]),
    st.booleans(),
)
def test_any_bytes_give_a_table_or_an_error_that_names_the_file(tmp_path_factory, content, encoding, column, labelled):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(content)
    try:
        table = read_label_table(path, Reading(path, id_column=column, encoding=encoding), need_labels=labelled)
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert table.lines or table.errors


@settings(max_examples=200)
@given(
    st.lists(paths, max_size=8),
    st.none() | tables(),
    st.sampled_from([None, None, None, r"(?i)p\d", "(x)?", "("]),
    st.booleans(),
)
@example(files=[], table=b"patient_id,label,site\n,,north", pattern=None, features=False)
def test_any_folder_gives_patients_or_an_error(tmp_path_factory, files, table, pattern, features):
    root = tmp_path_factory.mktemp("any") / "cohort"
    root.mkdir()
    for folders, name in files:
        root.joinpath(*folders).mkdir(parents=True, exist_ok=True)
        root.joinpath(*folders, name).touch()
    if table is not None:
        (root / "labels.csv").write_bytes(table)
    reading = Reading(root, id_pattern=pattern, features=features)

    for classes in (None, ["A", "B", "0"]):
        try:
            cohort = list_cohort(reading, classes).cohort()
        except InputError as error:
            assert "--features" in str(error)  # Only the kind of file is refused before there is a manifest.
            continue
        assert cohort.patients or cohort.errors or classes
        assert cohort.errors or all((patient.label or classes) and patient.paths for patient in cohort.patients)
        assert len(cohort.manifest.rows) >= len(list_files(reading).files)
        draw_split(cohort, 0)
