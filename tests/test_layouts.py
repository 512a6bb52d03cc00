"""Every layout, however it is saved, gives the answers that were put in it."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
from samples import RESAVES, SAMPLES, TRUTH, text, workbook

import knowtrace as kt
from knowtrace.cli import main
from knowtrace.datasets import downloads


def responses(log):
    """Each student's skills and answers, in order. Students go by rank, as three-line files have no ids."""
    rows = log.frame.assign(rank=log.frame["student"].cat.codes).groupby(["rank", "response"])
    return [(rank, tuple(own["skill"]), *set(own["correct"])) for (rank, _), own in rows]


EXPECTED = [(int(student) - 11, skills, right) for student, skills, _, right in TRUTH]


@pytest.mark.parametrize("resave", RESAVES)
@pytest.mark.parametrize("layout", SAMPLES)
def test_a_layout_saved_again_gives_the_same_answers(layout, resave, tmp_path):
    (tmp_path / resave).write_bytes(RESAVES[resave](SAMPLES[layout]))
    (tmp_path / "reference.csv").write_text(text(SAMPLES[layout]), encoding="utf-8")
    log = kt.read_log(tmp_path / resave)
    assert (responses(log), log.layout) == (EXPECTED, layout.partition(",")[0])
    if resave != "upper-case.csv":  # That respells the items.
        clock = {"clock": ""} if resave == "month-names.csv" else {}  # That leaves out the time of day.
        assert (
            kt.read_log(tmp_path / resave, **clock).digest()
            == kt.read_log(tmp_path / "reference.csv", **clock).digest()
        )


@pytest.mark.parametrize("layout", [name for name in SAMPLES if "-line" not in name and name != "hmm-scalable"])
def test_frames_and_parquet_give_them_too(layout, tmp_path):
    header, *rows = SAMPLES[layout]
    (tmp_path / "log.csv").write_text(text([header, *rows]), encoding="utf-8")
    frame = pd.read_csv(tmp_path / "log.csv")
    frame.to_parquet(tmp_path / "log.parquet")
    for given in (frame, pd.DataFrame(rows, columns=header), tmp_path / "log.parquet"):
        assert responses(kt.read_log(given)) == EXPECTED


def test_datashop_says_which_kc_model_it_used_and_takes_its_quotation_marks_as_text(tmp_path):
    path = tmp_path / "steps.txt"
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in SAMPLES["DataShop student-step"]))
    log = kt.read_log(path)
    assert (responses(log), log.dropped) == (EXPECTED, {"blank skill": 6})
    assert "KC model 'Mine'. skill= (--skill) can pick 'Single-KC'" in repr(log)
    assert kt.read_log(path, skill="single-kc").skills == kt.read_log(path, skill="KC (Single-KC)").skills == ["one"]


def test_partial_credit_in_a_known_layout_is_counted_and_can_be_overruled():
    header, *rows = SAMPLES["ASSISTments 2015"]
    assert "right from 1 (pass_mark=): 3." in repr(kt.read_log(pd.DataFrame(rows, columns=header)))
    assert kt.read_log(pd.DataFrame(rows, columns=header), pass_mark=0.5).frame["correct"].all()


def test_several_files_are_one_log(tmp_path, capsys):
    header, *rows = SAMPLES["a plain table"]
    paths = [tmp_path / name for name in ("a.csv", "b.xlsx", "c.txt", "d.txt")]
    paths[0].write_text(text([header, *rows[::2]]))
    paths[1].write_bytes(workbook([header[::-1], *(row[::-1] for row in rows[1::2])]))
    assert responses(kt.read_log(paths[:2])) == EXPECTED
    assert responses(kt.read_log([paths[0], pd.DataFrame(rows[1::2], columns=header)])) == EXPECTED
    for path, part in zip(paths[2:], (slice(3), slice(3, None)), strict=True):
        path.write_text(text(SAMPLES["three-line"][part]))
    assert responses(kt.read_log(paths[2:])) == EXPECTED
    assert main(["inspect", *map(str, paths[:2])]) == 0
    assert "responses 6, students 2" in capsys.readouterr().out
    for given, message in [(paths[::2], "must be alike"), (paths[:1] * 2, "named twice")]:
        with pytest.raises(kt.DataError, match=message):
            kt.read_log(given)
    paths[1].write_bytes(workbook([header, rows[0], [*rows[1][:3], 7, rows[1][4]]]))
    with pytest.raises(kt.DataError, match=r"data row 2 of b\.xlsx"):
        kt.read_log(paths[:2])


@pytest.mark.parametrize(
    ("values", "options", "order"),
    [
        (["02/01/2024", "01/02/2024"], {"dayfirst": True}, [0, 1]),
        (["02/01/2024", "01/02/2024"], {"dayfirst": False}, [1, 0]),
        (["1/2/2024 1:00 PM", "1/2/2024 9:00 AM", "1/13/2024", "1/2/2024"], {}, [3, 1, 0, 2]),
        (["31.12.99", "01.01.00"], {}, [0, 1]),
        (["2024-01-01T10:00+02:00", "2024-01-01T09:00Z", "Jan 1, 2024"], {}, [2, 0, 1]),
        (["10,5", "9,25", "9"], {}, [2, 1, 0]),
        (["1,200", "999"], {"decimal": "."}, [1, 0]),
        (["1.200", "999"], {"decimal": "."}, [0, 1]),
        (["1.200.000", "999", "1.300"], {}, [1, 2, 0]),
        (["1,200.5", "999.5"], {}, [1, 0]),
        (["9007199254740993", "9007199254740992"], {}, [1, 0]),
    ],
)
def test_dates_and_numbers_sort_by_value(values, options, order):
    table = pd.DataFrame({"student": "s", "skill": "a", "correct": 1, "order": values})
    assert kt.read_log(table, **options).frame.index.tolist() == order


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("order", ["02/01/2024", "01/02/2024"], "dayfirst=True or False"),
        ("order", ["13/01/2024", "01/13/2024"], "'01/13/2024' in row 1"),
        ("order", ["1,200", "999"], "decimal="),
        ("order", ["1.200", "999"], "decimal="),
        ("order", ["2024-01-01", "5"], "'5' in row 1"),
        ("order", ["3.55E+07", "3.56E+07"], "has rounded"),
        ("student", ["1.23E+11", "7"], "has rounded"),
        ("correct", ["1", "0,5"], "pass_mark="),
        ("correct", ["1", "-1"], "'-1' in row 1"),
    ],
)
def test_what_is_ambiguous_names_its_cause(column, values, message):
    with pytest.raises(kt.DataError, match=message):
        kt.read_log(pd.DataFrame({"student": "s", "skill": "a", "correct": 1} | {column: values}))


def test_ids_with_real_decimals_are_kept_and_a_time_is_the_order_only_as_a_date():
    table = pd.DataFrame(
        {"student": ["7.0", "7", "8.0"], "skill": ["1.0", "1.1", "1.10"], "correct": 1, "time": [9, 2, 5]}
    )
    log = kt.read_log(table)
    assert (log.students, log.skills, log.frame.index.tolist()) == (["7", "8"], ["1", "1.1", "1.10"], [0, 1, 2])
    dated = table.assign(time=["2024-01-09", "2024-01-02", "2024-01-05"])
    assert [kt.read_log(dated, order=own).frame.index.tolist() for own in (None, "")] == [[1, 0, 2], [0, 1, 2]]


def test_inspect_finds_leaks_that_were_put_in_and_none_otherwise():
    table = kt.simulate(students=60, skills=3).frame[["student", "skill", "template", "correct"]].astype({"skill": str})
    echo = table[table["skill"] == "skill-1"].assign(skill="echo")
    for rows, sign in {
        "sound": (table, None),
        "tagged": (pd.concat([table, echo]).sort_index(kind="stable"), "'skill-1' and then 'echo'"),
        "doubled": (pd.concat([table, table]).sort_index(kind="stable"), "identical pairs"),
        "sorted": (table.sort_values("correct"), "sorted by the answer"),
        "swapped": (table.assign(template=np.arange(len(table))), "Most templates have one answer"),
    }.values():
        found = kt.inspect(kt.read_log(rows)).warnings
        assert any(sign in own for own in found) if sign else not found
    assert kt.inspect(kt.read_log(table.drop(columns="template"))).supports["bkt-st"] == "no: it has no templates"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A stand-in data set on loopback. It gives its address, its folder, and the requests that it has had."""
    served, requests, content = tmp_path / "served", [], b"2\n1,2\n0,1\n"
    served.mkdir()
    blob = hashlib.sha1(b"blob 10\0" + content).hexdigest()
    files = {"train": ("a.csv", f"sha256:{hashlib.sha256(content).hexdigest()}"), "test": ("b.csv", f"git:{blob}")}
    for name, _ in files.values():
        (served / name).write_bytes(content)
    monkeypatch.setitem(downloads.DATA_SETS, "toy", downloads.DataSet(files, "Be kind.", "Its makers."))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=served)) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{running.server_port}", served, requests
        running.shutdown()


def test_a_download_is_checked_cached_and_credited(server, tmp_path, capsys):
    mirror, _, requests = server
    assert main(["download", "toy", "--out", str(tmp_path / "cache"), "--mirror", mirror]) == 0
    assert "Terms: Be kind.\nCite: Its makers." in capsys.readouterr().err
    paths = kt.download("toy", tmp_path / "cache", mirror=mirror)
    assert (kt.read_log(list(paths.values())).students, requests) == (["1", "2"], ["/a.csv", "/b.csv"])
    paths["test"].write_text("mine")
    with pytest.raises(kt.DataError, match="not the published file"):
        kt.download("toy", tmp_path / "cache", mirror=mirror)
    assert paths["test"].read_text() == "mine"


@pytest.mark.parametrize(("content", "message"), [("other", "checksum differs"), (None, "404")])
def test_a_bad_download_leaves_nothing(server, tmp_path, content, message):
    mirror, served, _ = server
    (served / "a.csv").write_text(content) if content else (served / "a.csv").unlink()
    with pytest.raises(kt.DataError, match=message):
        kt.download("toy", tmp_path / "cache", mirror=mirror)
    assert not list(tmp_path.glob("cache/*")) + list(tmp_path.glob(".knowtrace-*"))
