"""Following what an error suggests gives the clean file's log."""

import io
import re

import openpyxl
import pytest
from test_field_files import book

import knowtrace as kt

HEADER = "student,skill,correct"
CLEAN = f"{HEADER}\nu,a,0\nu,a,1\nu,a,1\n"
ONE_SKILL = CLEAN.replace(",a,", ",all,")
REPEATS = "user_id,order_id,skill,correct\nu,30,a,1\nu,20,a,1\nu,10,a,0\n"


def timed(header, *times):
    """The clean answers, with the last first."""
    return f"{HEADER},{header}\n" + "".join(f"u,a,{right},{time}\n" for right, time in zip("110", times, strict=True))


def two_sheets():
    workbook = openpyxl.load_workbook(io.BytesIO(book(line.split(",") for line in CLEAN.splitlines())))
    workbook.create_sheet("old").append(HEADER.split(","))
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


#: A file, the clean file that it stands for, and all that its error suggests, with the values that a user would give.
CASES = {
    "student": (CLEAN.replace("student", "pupil"), CLEAN, {"student": "pupil"}),
    "correct": (CLEAN.replace("correct", "mark"), CLEAN, {"correct": "mark"}),
    "skill": (CLEAN.replace("skill", "topic"), CLEAN, {"skill": "topic"}),
    "no skill": ("student,correct\nu,0\nu,1\nu,1\n", ONE_SKILL, {"skill": ""}),
    "scores": (f"{HEADER}\nu,a,0.2\nu,a,0.9\nu,a,1\n", CLEAN, {"pass_mark": 0.5}),
    "percentages": (f"{HEADER}\nu,a,0\nu,a,100\nu,a,100\n", CLEAN, {"pass_mark": 100}),
    "scores and lectures": (f"{HEADER}\nu,a,0\nu,a,-1\nu,a,0.9\nu,a,1\n", CLEAN, {"pass_mark": 0.5}),
    "dates": (timed("date", "01/03/2021", "02/02/2021", "03/01/2021"), CLEAN, {"dayfirst": True}),
    "decimals": (timed("order", '"1,200"', "999", "5"), CLEAN, {"decimal": "."}),
    "two dates": (
        timed("answered,graded", *(f"2021-03-1{3 - n},2021-04-1{n}" for n in range(3))),
        CLEAN,
        {"order": "answered"},
    ),
    "counter": (timed("trial", 3, 2, 1), CLEAN, {"order": "trial"}),
    "other counter": (f"{HEADER},position\nu,a,0,2\nu,a,1,1\nu,a,1,3\n", CLEAN, {"order": ""}),
    "other dates": (f"{HEADER},login\nu,a,0,2021-01-01\nu,a,1,2021-01-02\nu,a,1,never\n", CLEAN, {"order": ""}),
    "duplicates": (REPEATS + "u,30,a,1\n", CLEAN, {"response": "order_id", "order": "order_id"}),
    "tied ids": (REPEATS.replace("u,20,a,1\n", "") + "u,10,a,1\n", CLEAN, {"order": "order_id"}),
    "list or decimal": (
        "student;skill;correct\nu;3,8;0\nu;3;1\n",
        f"{HEADER}\nu,3~~8,0\nu,3,1\n",
        {"skill_separator": ","},
    ),
    "encoding": (
        CLEAN.replace(",a,", ",分数,").encode("shift-jis"),
        CLEAN.replace(",a,", ",分数,"),
        {"encoding": "shift-jis"},
    ),
    "unmarked utf-16": (CLEAN.encode("utf-16-le"), CLEAN, {"encoding": "utf-16-le"}),
    "sheets": (two_sheets(), CLEAN, {"sheet": "Sheet"}),
    "wide": (
        "user_id,Q1,Q2\nu,0,1\nv,1,NA\n",
        "student,skill,item,correct\nu,all,Q1,0\nu,all,Q2,1\nv,all,Q1,1\n",
        {"wide": True},
    ),
    "wide without a header": (
        "0,1\n1,0\n1,1\n",
        "student,skill,item,correct\n1,all,1,0\n1,all,2,1\n2,all,1,1\n2,all,2,0\n3,all,1,1\n3,all,2,1\n",
        {"wide": True},
    ),
}


def suggested(error):
    return set(re.findall(r"(\w+)=\S*(?: or False)? \(--", str(error.value)))


@pytest.mark.parametrize("case", CASES)
def test_each_suggestion_gives_the_clean_log(read, case):
    content, clean, options = CASES[case]
    name = "log.xlsx" if case == "sheets" else "log.csv"
    with pytest.raises(kt.DataError) as error:
        read(content, name)
    assert suggested(error) == options.keys()
    option, value = next(iter(options.items()))
    assert read(content, name, clock="", **{option: value}).digest() == read(clean, "clean.csv").digest()


def test_the_other_way_with_repeated_ids_keeps_every_row_in_order(read):
    assert read(REPEATS + "u,30,a,1\n", order="order_id").digest() == read(CLEAN + "u,a,1\n").digest()


@pytest.mark.parametrize(
    "content",
    [
        f"{HEADER}\nu,a,2\nu,a,1\n",
        f"{HEADER}\nu,a,0\nu,a,1\nu,a,9\n",
        f"{HEADER}\nu,a,0\nu,a,1\nu,a,-9\n",
        f"{HEADER}\nu,a,-1\nu,a,-1\nu,a,1\nu,a,0\n",
        f"{HEADER}\nu,a,B\nu,a,C\n",
        "u,a,0\nu,a,1\nu,a,1\n",
        "u,a,right\nu,a,wrong\n",
        "student,skill\nu,a\n",
        "1,7,a,0\n1,8,a,1\n2,7,a,1\n",
        timed("timestamp", "2021-01-01", "soon", "2021-01-02"),
    ],
)
def test_no_option_is_suggested_where_it_would_misread(read, content):
    with pytest.raises(kt.DataError) as error:
        read(content)
    assert not suggested(error)
