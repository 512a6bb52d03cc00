"""Blanks, lists of skills, retries, quotation marks and unusual layouts, as the field's files have them."""

import csv
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import RESAVES

import knowtrace as kt
from knowtrace.cli import main

PLAIN = "student,skill,correct\n"


def answers(log):
    return log.by_response(["correct"])["correct"].tolist()


@pytest.mark.parametrize("skill", ["√2", "é", "Größe", "分数", "π"])
@pytest.mark.parametrize("rows_before", [0, 30_000])
def test_valid_utf8_is_utf8(read, skill, rows_before):
    log = read(PLAIN + "s,add,1\n" * rows_before + f"s,{skill},0\ns,add,1\n")
    assert (set(log.skills), log.notes) == ({skill, "add"}, ())


def test_a_late_windows_character_is_read_and_an_unread_column_may_hold_any_byte(read):
    content = b"student,skill,correct,note\n" + b"s,a,1,\n" * 30_000
    assert read(content + "s,€é,0,\n".encode("cp1252")).skills == ["a", "€é"]
    assert read(content + b"s,b,0,\x8d\xff\n").skills == ["a", "b"]


def test_stray_quotation_marks_among_tabs_are_text(read):
    rows = ['a\tx\t1\t"foo', "a\tx\t0\tbar", "a\tx\t0\tbar", 'b\tx\t1\t"baz', "b\tx\t1\tq"]
    log = read("\n".join(["student\tskill\tcorrect\tanswer", *rows]))
    assert (answers(log), log.dropped) == ([1, 0, 0, 1, 1], {})


@pytest.mark.parametrize("closing", ['"baz', '5"'])
def test_stray_quotation_marks_among_commas_name_their_line(read, closing):
    with pytest.raises(kt.DataError, match=r"Line 3 of log\.csv opens a quotation mark"):
        read(f'student,skill,correct,answer\na,x,1,ok\na,x,1,"foo\na,x,0,bar\nb,x,1,{closing}\nb,x,1,q\n')


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_quoted_cell_may_span_lines(read, delimiter):
    text = 'student,skill,correct,answer\na,x,1,"first,\nand, so, on, too"\n\na,x,0,""\n'
    assert answers(read(text.replace(",", delimiter))) == [1, 0]


def test_spaces_may_come_before_quotation_marks(read):
    assert read(PLAIN + 'a, "x", 1\na, "y, ""z""", 0\n').skills == ["x", 'y, "z"']


def test_a_ragged_row_is_named_by_its_line(read):
    with pytest.raises(kt.DataError, match=r"Line 4 of log\.csv has 2 cells"):
        read(PLAIN + "s,a,1\n\ns,a\ns,a,1\n")


def test_r_may_write_row_numbers_without_a_header(read):
    log = read('"student"\t"skill"\t"correct"\n"1"\t"u"\t"a"\t0\n"2"\t"u"\t"a"\t1\n')
    assert (log.students, answers(log)) == (["u"], [0, 1])


@pytest.mark.parametrize("blank", ["NA", "#N/A", "NaN", "NULL", "<NA>", "#REF!", "."])
def test_missing_values_are_blank_skills_templates_and_items(read, blank):
    rows = ["1,a,?,?,0", "1,a,?,?,1", "1,?,?,?,1", "2,a,7,p,0", "2,?,?,?,0", "2,a,8,q,1"]
    text = "\n".join(["user_id,skill_name,template_id,item,correct", *rows])
    log = read(text.replace("?", blank))
    assert (log.n_rows, log.skills, log.dropped) == (4, ["a"], {"blank skill": 2})
    assert not log.frame["same_template"].any()
    assert log.digest() == read(text.replace("?", "")).digest()


def test_the_tracker_takes_a_missing_template_as_the_log_does(small_log):
    tracker = kt.fit(small_log, "bkt-st", method="em").tracker()
    for student, template in [("one", "NA"), ("other", None)]:
        tracker.update(student, "skill-1", 1, template=template)
    assert tracker.predict("one", "skill-1", template="NA") == tracker.predict("other", "skill-1", template=None)


def steps(**models):
    """Two students' six steps in DataShop's columns, with the given tags for each model."""
    table = pd.DataFrame({"Anon Student Id": np.repeat(["u", "v"], 6), "Problem Name": [*"abcdef"] * 2})
    table = table.assign(**{"Step Name": "s", "First Attempt": ["correct", "incorrect", "correct"] * 4})
    return table.assign(**{f"KC ({name})": tags * 2 for name, tags in models.items()})


@pytest.mark.parametrize("name", ["Old", "Default"])
@pytest.mark.parametrize(
    "unfit",
    [["NA"] * 6, ["maths"] * 6, [*"123456"], ["p", "p", "q", ".", "", "NA"]],
    ids=["none", "one", "each", "few"],
)
def test_the_default_kc_model_can_be_fitted(read, name, unfit):
    text = steps(**{name: unfit, "Fine": [*"xxxyyy"]}).to_csv(sep="\t", index=False)
    assert (read(text).skills, read(text).columns["skill"]) == (["x", "y"], "KC (Fine)")
    if "NA" not in unfit:
        assert read(text, skill=name).skills == sorted(set(unfit))


def test_of_two_sound_kc_models_the_default_is_taken():
    assert kt.read_log(steps(Fine=[*"xxxyyy"], Default=[*"ppqqrr"])).skills == ["p", "q", "r"]


TAGS = [[3, 8], [3, 9], [3]] * 2


def tagged(cells):
    return pd.DataFrame({"user_id": [*"uuuvvv"], "question_id": [*"abcabc"], "skill": cells, "correct": [0, 1, 1] * 2})


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda skills: str(tuple(skills)),
        lambda skills: str(np.array(skills)),
        lambda skills: str(list(np.array(skills))),
        lambda skills: str(list(map(str, skills))),
        lambda skills: "{" + ",".join(map(str, skills)) + "}",
        lambda skills: "c(" + ", ".join(map(str, skills)) + ")" if skills[1:] else skills[0],
        *(lambda skills, mark=mark: mark.join(map(str, skills)) for mark in [";", "; ", "|", ",", " ", "~~"]),
    ],
)
def test_lists_of_skills_in_text(read, spell):
    log = read(tagged([spell(skills) for skills in TAGS]).to_csv(index=False))
    assert (log.n_rows, log.counts["responses"], log.skills) == (10, 6, ["3", "8", "9"])


@pytest.mark.parametrize("kind", [list, tuple, set, np.array])
def test_lists_of_skills_in_cells(kind, tmp_path):
    table = tagged([kind(skills) for skills in TAGS])
    tagged(TAGS).to_parquet(tmp_path / "log.parquet")
    for data in (table, tmp_path / "log.parquet", pl.from_pandas(tagged(TAGS))):
        log = kt.read_log(data)
        assert (log.n_rows, log.counts["responses"], log.skills) == (10, 6, ["3", "8", "9"])


@pytest.mark.parametrize(
    ("tags", "skills"),
    [
        (["add;carry", "add;borrow", "[]"], ["add", "borrow", "carry"]),
        (["add, carry", "add", "carry"], ["add", "carry"]),
        (["[add, carry]", "[add]", "[NA]"], ["add", "carry"]),
        (["['a, b', \"c's\"]", "['d']", "d"], ["a, b", "c's", "d"]),
        (["Area; circle", "Area; square", "Area"], None),
        (["Addition, whole", "Addition, fractions", "P(A|B)"], None),
        (["[Rule: a; {b, c}]", "Solve |x|", "(optional)"], None),
        (["1,234", "2,345", "17"], None),
    ],
)
def test_names_are_split_only_on_evidence(tags, skills):
    table = tagged(tags * 2)
    assert sorted(kt.read_log(table).skills) == sorted(skills or tags)
    whole = kt.read_log(table, skill_separator="")
    assert sorted(whole.skills) == sorted(kt.read_log(whole.frame).skills) == sorted(tags)


def tutored(rng, repeat, skill="add", students=30):
    """Each student's answers to six items. `repeat(is_right, n_tries)` says whether an item comes again."""
    rows = []
    for student, item in np.ndindex(students, 6):
        for n_tries in range(1, 10):
            is_right = int(rng.random() < 0.5)
            rows.append((student, skill, f"{skill}{item}", is_right, n_tries))
            if not repeat(is_right, n_tries):
                break
    return pd.DataFrame(rows, columns=["student", "skill", "item", "correct", "n_tries"])


@pytest.mark.parametrize("skill", ["add", "add~~carry"])
@pytest.mark.parametrize("share", [1, 0.3])
def test_retries_are_counted_and_an_option_keeps_them(skill, share):
    rng = np.random.default_rng(0)
    table = tutored(rng, lambda is_right, _: not is_right and rng.random() < share, skill)
    first_tries = table[table["n_tries"] == 1]
    log = kt.read_log(table)
    assert (log.digest(), log.dropped) == (kt.read_log(first_tries).digest(), {"retry": len(table) - len(first_tries)})
    kept = kt.read_log(table, keep_retries=True)
    assert kept.counts["responses"] == kt.read_log(kept.frame).counts["responses"] == len(table)
    assert "retries" in kept.warnings[0]


def test_twenty_runs_that_end_at_the_first_right_answer(read):
    rows = [f"u{n // 6},{n},p{n // 3 % 2},add,{int(n % 3 == 2)}" for n in range(60)]
    log = read("\n".join(["user_id,order_id,problem_id,skill_name,correct", *rows]))
    assert (answers(log), log.dropped) == ([0] * 20, {"retry": 40})


def test_drills_lose_nothing_even_beside_a_skill_with_retries():
    rng = np.random.default_rng(1)
    drill = tutored(rng, lambda _, n_tries: n_tries < 3, "facts", students=8)
    retried = tutored(rng, lambda is_right, _: not is_right)
    assert (kt.read_log(drill).dropped, kt.read_log(drill).warnings) == ({}, ())
    assert kt.read_log([drill, retried]).dropped == {"retry": (retried["n_tries"] > 1).sum()}
    assert kt.read_log(drill, keep_retries=False).dropped["retry"] > 0


def test_items_that_repeat_by_luck_are_no_retries():
    for seed in range(100):
        item, correct = np.random.default_rng(seed).integers([[15], [2]], size=(2, 200))
        table = pd.DataFrame({"student": np.arange(200) // 25, "skill": "a", "item": item, "correct": correct})
        assert kt.read_log(table).dropped == {}


def test_an_item_that_returns_after_others_is_no_retry():
    missed = pd.DataFrame({"skill": [*"abab"], "item": [*"pqpq"], "correct": [0, 0, 1, 1]})
    assert kt.read_log(pd.concat([missed.assign(student=student) for student in range(20)])).dropped == {}


@pytest.mark.parametrize(("title", "end"), [("", ""), ("", "\t"), ("Term 1\t\t\t\n", "")])
def test_hmm_scalable_has_one_for_right(read, title, end):
    assert answers(read(title + "".join(f"{code}\tu1\tp{n}\tadd{end}\n" for n, code in enumerate("22111")))) == [
        0,
        0,
        1,
        1,
        1,
    ]


@pytest.mark.parametrize("options", [{}, {"pass_mark": 1}])
def test_lecture_rows_are_no_answers(read, options):
    log = read(
        "timestamp,user_id,answered_correctly,tags\n0,1,0,5\n1,1,-1,5\n2,1,1,5\n3,1,1,5\n", skill="tags", **options
    )
    assert (answers(log), log.dropped) == ([0, 1, 1], {"blank answer": 1})


@pytest.mark.parametrize(
    ("content", "student", "skills"),
    [
        ("(501,),3\n1,2,3\n1_2,1,2\n1,0,1\nNA\nNA\n", "501", ["1", "2"]),
        ("('ab',),3\n1,2,3\nx####y_z,z,a@@@@b\n1,0,1\nNA\nNA\n", "ab", ["a,b", "x_y", "z"]),
        ("s1,3\nq1,q2,q3\nArea; circle,Area_Radius,Radius\n1,0,1\nNA\nNA\n", "s1", ["Area", "Area; circle", "Radius"]),
        (
            's1;3\nq1;q2;q3\n"Area; circle";Area_Radius;Radius\n1;0;1\nNA\nNA\n',
            "s1",
            ["Area", "Area; circle", "Radius"],
        ),
    ],
)
def test_what_pykt_accepts(read, content, student, skills):
    log = read(content)
    assert (log.students, log.skills, log.n_rows, answers(log)) == ([student], skills, 4, [1, 0, 1])


def test_a_fault_in_a_later_block_is_blamed_on_the_files_own_format(read):
    with pytest.raises(kt.DataError, match=r"Line 5 .* In the AKT's four-line format"):
        read("0,501\n11,12,13\n1,1,2\n0,1,1\n1,502\n11,13\n1,2\n1\n")


def test_each_dropped_row_has_its_own_reason(read):
    header = "Anon Student Id,Time,Problem Name,Step Name,Attempt At Step,Outcome,KC (Default)"
    rows = [f"u,2021-03-01 09:0{n},p{n},s,1,{word},add" for n, word in enumerate(["STUDY", "INCORRECT", "CORRECT"])]
    log = read("\n".join([header, *rows, header, ",,,,,,", ",,,,,,", ",,"]).replace(",", "\t"))
    assert (answers(log), log.dropped) == ([0, 1], {"study trial": 1, "repeated header": 1, "empty row": 3})


def test_stanbkts_own_columns_are_one_skill(read):
    log = read("student_id,problem_id,correct,timestamp\nu,p,1,2\nu,q,0,1\n")
    assert (log.layout, log.skills, answers(log)) == ("StanBKT", ["all"], [0, 1])


WIDE = [["user_id", "name", "Q1", "Q2", "Q3", "total"], [11, "Ann", 0, 1, 1, 2], [12, "Bo", 1, "NA", 0, 1]]
HEADERLESS = [[0, 1, 1, 1], [1, 0, 0, 1], [0, 0, 1, 1]]


@pytest.mark.parametrize("resave", RESAVES)
def test_wide_tables_however_they_are_saved(read, resave):
    log = read(RESAVES[resave](WIDE), resave, wide=True)
    assert (log.students, answers(log), log.dropped["blank answer"]) == (["11", "12"], [0, 1, 1, 1, 0], 1)
    log = read(RESAVES[resave](HEADERLESS), resave, wide=True)
    assert (log.students, answers(log)) == (["1", "2", "3"], np.ravel(HEADERLESS).tolist())


def test_a_wide_table_keeps_extra_columns_and_its_items_can_be_skills():
    table = pd.DataFrame(
        {"Pupil": ["a", "b", "Mean"], "girl": [1, 0, 0.5], "Q1": [0, 1, 0.5], "Q2": 1, "total": [0.5, 1, 0.75]}
    )
    log = kt.read_log(table, wide=True, skill="item", extra=["girl"])
    assert log.frame[["student", "skill", "correct", "girl"]].to_numpy().tolist() == [
        ["a", "Q1", 0, 1],
        ["a", "Q2", 1, 1],
        ["b", "Q1", 1, 0],
        ["b", "Q2", 1, 0],
    ]
    assert "'total'" in log.notes[0]


def book(rows, merged=()):
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        workbook.active.append(row)
    for cells in merged:
        workbook.active.merge_cells(cells)
    workbook.save(buffer)
    return buffer.getvalue()


def test_merged_cells_are_filled_and_errors_are_blank(read):
    rows = [["Marks"], ["student", "skill", "correct"], ["u", "a", 0], [None, "a", 1], [None, "#N/A", 1]]
    rows += [["#REF!", "a", 1], ["v", "a", "#DIV/0!"], ["v", "a", 1]]
    log = read(book(rows, ["A1:C1", "A3:A5"]), "log.xlsx")
    assert (log.frame["student"].tolist(), log.skills) == (["u", "u", "v"], ["a"])
    assert log.dropped == {"blank student": 1, "blank skill": 1, "blank answer": 1}


def test_a_formula_needs_its_value_only_in_a_column_that_is_read(read):
    header = ["student", "skill", "correct", "note"]
    assert read(book([header, ["u", "a", 1, "=1+1"]]), "log.xlsx").n_rows == 1
    content = book([header, ["u", "a", 0], ["u", "a", "=2-1"]])
    with pytest.raises(kt.DataError, match=r"'correct' .* formulas with no stored value, as in data row 2"):
        read(content, "log.xlsx")
    calculated = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as before, zipfile.ZipFile(calculated, "w") as after:
        for name in before.namelist():
            after.writestr(name, before.read(name).replace(b"<v />", b"<v>1</v>").replace(b"<v></v>", b"<v>1</v>"))
    assert answers(read(calculated.getvalue(), "log.xlsx")) == [0, 1]


FRAMES = {
    "arrow-backed": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow dates": lambda frame: frame.astype({"timestamp": pd.ArrowDtype(pa.date32())}),
    "nullable": lambda frame: frame.convert_dtypes(),
    "indexed by skill": lambda frame: frame.set_index("skill", drop=False),
    "index alone": lambda frame: frame.set_index(["student", "skill"]),
    "index called attempt": lambda frame: frame.rename_axis("attempt"),
    "pyarrow": pa.table,
    "record batch": pa.RecordBatch.from_pandas,
    "stream": lambda frame: pa.table(frame).to_reader(),
    "polars": pl.from_pandas,
    "polars categories": lambda frame: pl.from_pandas(frame).with_columns(pl.col("skill").cast(pl.Categorical)),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_any_frame_gives_the_plain_frames_results(small_log, kind):
    table = small_log.frame[["student", "skill", "template", "correct"]].astype({"student": str, "skill": str})
    table = table.astype({"template": str}).assign(timestamp=pd.date_range("2000-01-01", periods=len(table)))
    table = table.sample(frac=1, random_state=0).reset_index(drop=True)
    log = kt.read_log(FRAMES[kind](table))
    assert log.digest() == kt.read_log(table).digest()
    assert log.record()["fingerprint"]["answers"] == small_log.record()["fingerprint"]["answers"]
    assert kt.inspect(log).supports == kt.inspect(small_log).supports
    assert "attempts at a skill" in repr(kt.inspect(log))
    fit = kt.fit(log, method="em")
    assert len(fit.trace(log).reset_index(drop=True).groupby(["student", "skill"]).size()) > 1
    assert kt.score(fit.predict(log))["auc"] == pytest.approx(kt.score(fit.predict(small_log))["auc"])


def test_fit_and_the_report_say_what_inspect_warns_of(small_log, tmp_path, capsys):
    table = small_log.frame[["student", "skill", "correct"]]
    pd.concat([table, table]).sort_index(kind="stable").to_csv(tmp_path / "doubled.csv", index=False)
    log = kt.read_log(tmp_path / "doubled.csv")
    (warning,) = kt.inspect(log).warnings
    with pytest.warns(UserWarning, match="identical pairs"):
        kt.fit(log, method="em").save(tmp_path / "fit.nc")
    kt.write_report(kt.load(tmp_path / "fit.nc"), tmp_path / "report.html")
    assert warning.rpartition("answers come")[2] in (tmp_path / "report.html").read_text("utf-8")
    arguments = ["fit", str(tmp_path / "doubled.csv"), "--method=em", "--no-report", "--quiet", f"--out={tmp_path}/r"]
    assert main(arguments) == 0
    assert capsys.readouterr().err.count(warning) == 1


notes = st.sampled_from(["", "ok", '"open', 'shut"', '"both"', 'a "b" c', '""', '"', "5'"])
rows = st.tuples(
    st.sampled_from(["u", "v", "", " "]),
    st.sampled_from(["a", "b", "a~~b", "", "NA", '"a']),
    st.sampled_from(["0", "1", "", "NA"]),
    st.sampled_from(["p", "q", ""]),
    st.one_of(st.integers(0, 9).map(str), st.just("")),
    notes,
)


@settings(max_examples=300)
@given(st.lists(rows, min_size=1, max_size=25), st.sampled_from(",\t;"), st.booleans(), st.sampled_from([None, False]))
def test_rows_read_and_rows_dropped_are_the_rows_written(tmp_path_factory, rows, delimiter, is_quoted, keep_retries):
    rows = [("student", "skill", "correct", "item", "order", "note"), ("w", "a", "1", "p", "0", ""), *rows]
    text = io.StringIO()
    if is_quoted:
        csv.writer(text, delimiter=delimiter).writerows(rows)
    else:
        text.writelines(delimiter.join(row) + "\n" for row in rows)
    path = tmp_path_factory.getbasetemp() / "counted.csv"
    path.write_text(text.getvalue(), newline="")
    try:
        log = kt.read_log(path, keep_retries=keep_retries)
    except kt.DataError as error:
        refusal = str(error)
    else:
        assert log.frame.index.nunique() + sum(log.dropped.values()) == len(rows) - 1
        return
    # Only stray quotation marks among commas may be refused, and then by their line.
    assert (is_quoted, delimiter == "\t", refusal[:5]) == (False, False, "Line ")
