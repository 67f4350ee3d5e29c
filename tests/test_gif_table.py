"""The table of GIFs that `predict`, `train` and `evaluate` read, as people and spreadsheets leave it."""

from dataclasses import astuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reelpick import InputError
from reelpick.pipelines.datasets.gif_table import read_gif_table

HEADER = "youtubeId,start,duration,user_id,video_duration,is_last"
ROWS = ["v,0.5,1,a,60,False", "w,2,1,a,60,True", "w,4,2,b,60,False", "x,1,1,b,60,False", "v,6,1,b,60,True"]
PLACEHOLDERS = ["n/a", "N/A", "NULL", "\\N", "-", "nan", "#DIV/0!", "#N/A", "#NAME?", "#WERT!", "#####", "Err:502"]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "gifs.csv"

    def call(rows):
        """Return the examples, in a form that can be compared, and what was skipped."""
        path.write_text("\n".join([HEADER, *rows]))
        data = read_gif_table(path)
        examples = {
            each.user_id: (each.video_id, each.answer, list(map(astuple, each.history)), each.crowd.users)
            for each in data.examples
        }
        return examples, dict(+data.skipped)

    return call


def with_cell(row, column, text):
    cells = ROWS[row].split(",")
    cells[column] = text
    return [*ROWS[:row], ",".join(cells), *ROWS[row + 1 :]]


@given(st.integers(0, 4), st.integers(0, 5), st.sampled_from(PLACEHOLDERS))
def test_a_placeholder_in_any_cell_is_read_as_an_empty_one(read, row, column, text):
    assert read(with_cell(row, column, text)) == read(with_cell(row, column, ""))


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (",1,1,a,60,False", "rows with no usable user_id or youtubeId"),
        ("v,1,1,1.23457E+18,60,False", "rows with no usable user_id or youtubeId"),
        ("v,about 5,1,a,60,False", "rows with no usable start or duration"),
        ("v,1,1,a,60,maybe", "rows with no usable is_last"),
        ("v,1,1,a", "rows with no usable is_last"),
        ("v,1,5,1,a,60,False", "rows with more fields than the header"),
        (HEADER, "rows with no usable is_last"),
        ("Exported on 5 May", "rows with no usable user_id or youtubeId"),
        ("Total,13.5,6", "rows of totals"),
        (',,,Total:,"1,300",', "rows of totals"),
        ("Grand Total,13.5,6,a,300,0", "rows of totals"),
    ],
)
def test_a_stray_row_is_skipped_and_counted(read, row, reason):
    assert read([*ROWS, row]) == (read(ROWS)[0], {reason: 1})


def test_a_total_above_a_note_is_still_a_total(read):
    assert read([*ROWS, "Total,13.5,6,a,300,0", "Source: ours"])[0] == read(ROWS)[0]


def test_ids_that_only_resemble_a_total_or_a_placeholder_are_kept(read):
    examples, skipped = read(["total,1,1,Nan,60,False", "#1,2,1,Nan,60,True"])
    assert (examples, skipped) == ({"Nan": ("#1", [(2, 3)], [("total", 1, 2, 60)], ())}, {})


@pytest.mark.parametrize(("true", "false"), [("t", "f"), ("Yes", "No"), ("1.0", "0.0")])
def test_other_spellings_of_is_last_are_read(read, true, false):
    assert read([row.replace("True", true).replace("False", false) for row in ROWS]) == read(ROWS)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([*ROWS[:1], "v,1:30,1,a,60,False", "v,2:05,1,a,60,False"], "line 3: start must be a number of seconds"),
        ([row.replace("False", "") for row in ROWS], "line 2: is_last must be True or False, not ''"),
        ([row.replace(",60,", ",60,5,") for row in ROWS], "line 2: there are more fields"),
        ([row.replace(",b,", ",42.0,") for row in ROWS], "line 4: user_id '42.0' was changed on saving"),
        (["v,n/a,1,a,60,False"], "no row can be used.* line 2: start is 'n/a'"),
        ([*ROWS, 'v,"1,500",1,a,60,False', 'Note,"see 2,5"'], "line 7: start '1,500' could be read two ways"),
        ([ROWS[0], 'v,"1,1,a,60,False', *ROWS], "line 3: not valid CSV"),
    ],
)
def test_a_fault_of_the_whole_file_is_named(read, rows, cause):
    with pytest.raises(InputError, match=cause):
        read(rows)
