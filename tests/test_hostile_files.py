"""Damaged and oversized input gives a clear error, and nothing else."""

import gzip
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import RESAVES, SAMPLES

import knowtrace as kt
from knowtrace.datasets import limits

PLAIN = "student,skill,correct\n"
PIECES = [
    b"",
    b'"',
    b",",
    b"\n",
    b"\t",
    b";",
    b"\0",
    b"\xff",
    b"-1",
    b"9" * 30,
    b"NA",
    b".",
    b"1e999",
    b"~~",
    b"/",
    b"\r",
]
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), st.sampled_from(PIECES)), min_size=1, max_size=4)


def edited(content, changes):
    for where, length, piece in changes:
        start = int(where * len(content))
        content = content[:start] + piece + content[start + length :]
    return content


@settings(max_examples=400)
@given(st.sampled_from(list(SAMPLES)), st.sampled_from(list(RESAVES)), edits)
def test_a_damaged_log_is_read_or_refused(tmp_path_factory, layout, resave, changes):
    path = tmp_path_factory.getbasetemp() / resave
    path.write_bytes(edited(RESAVES[resave](SAMPLES[layout]), changes))
    with suppress(kt.DataError):
        frame = kt.read_log(path).frame
        assert frame["correct"].isin([0, 1]).all()
        assert frame[["student", "skill"]].notna().all().all()


@pytest.fixture(scope="module")
def saved(tmp_path_factory, small_log):
    path = tmp_path_factory.mktemp("saved") / "tracker.nc"
    tracker = kt.fit(small_log, "bkt-irt", method="map").tracker()
    tracker.update("s", "skill-1", 1, template="a")
    tracker.save(path)
    return path


@given(edits)
def test_a_fit_file_whose_bytes_changed_is_refused(saved, changes):
    content = saved.read_bytes()
    changed = edited(content[:-48], changes) + content[-48:]
    saved.with_name("changed.nc").write_bytes(changed)
    if changed != content:
        with pytest.raises(kt.DataError, match=r"has changed|not a knowtrace fit"):
            kt.load(saved.with_name("changed.nc"))


@settings(max_examples=15)
@given(st.randoms(use_true_random=False))
def test_a_fit_file_with_other_contents_is_refused_or_works(saved, small_log, random):
    tree = xr.open_datatree(saved, engine="h5netcdf").load()
    group = random.choice(sorted(tree.children))
    data = tree[group].to_dataset()
    name, dim = random.choice(sorted(data.variables)), random.choice(sorted(data.dims))
    tree[group] = random.choice([data.drop_vars(name), data.isel({dim: slice(1, None)}), data.isel({dim: [0]})])
    tree.to_netcdf(saved.with_name("other.nc"), engine="h5netcdf")
    tree.close()
    try:
        tracker = kt.load(saved.with_name("other.nc"))
    except kt.DataError:
        return
    assert 0 < tracker.predict("s", "skill-1", template="a") < 1
    assert tracker.fit.predict(small_log)["p_correct"].between(0, 1).all()
    assert len(tracker.fit.summary())


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_truncated_fit_is_named_as_such(saved, tmp_path, share):
    content = saved.read_bytes()
    (tmp_path / "cut.nc").write_bytes(content[: int(share * len(content))])
    with pytest.raises(kt.DataError, match="cut short"):
        kt.load(tmp_path / "cut.nc")


def test_a_fit_that_points_at_another_file_is_refused(saved, tmp_path):
    with h5py.File(tmp_path / "link.nc", "w") as file:
        file.attrs["knowtrace_format"], file["posterior"] = 1, h5py.ExternalLink(str(saved), "posterior")
    with pytest.raises(kt.DataError, match="refers to other files"):
        kt.load(tmp_path / "link.nc")


@pytest.mark.parametrize(
    "content", [PLAIN.replace("\n", ",note\n") + 's,a,1,"oops\ns,a,0,\n', PLAIN + 's,"a,1\ns,b,0\n']
)
def test_an_unclosed_quotation_mark_swallows_no_rows(tmp_path, content):
    (tmp_path / "log.csv").write_text(content)
    with pytest.raises(kt.DataError, match=r"Line 2 .* never closed"):
        kt.read_log(tmp_path / "log.csv")
    (tmp_path / "log.csv").write_text(PLAIN + 's,5" rule,1\ns,"two\nlines",0\n')
    assert kt.read_log(tmp_path / "log.csv").skills == ['5" rule', "two\nlines"]


@pytest.mark.parametrize("name", ["log.parquet", "frame", "pykt.csv", "three.csv", "tags.csv", "log.xlsx"])
def test_every_kind_of_input_counts_its_rows(tmp_path, monkeypatch, name):
    frame = pd.DataFrame({"student": "s", "skill": "a", "correct": [1] * 6})
    frame.to_parquet(tmp_path / "log.parquet")
    frame.to_excel(tmp_path / "log.xlsx", index=False)
    (tmp_path / "pykt.csv").write_text('uid,concepts,responses\n1,"1,1,1,1,1,1","0,0,0,0,0,0"\n')
    (tmp_path / "three.csv").write_text("6\n1,1,1,1,1,1\n0,0,0,0,0,0\n")
    (tmp_path / "tags.csv").write_text(PLAIN + "s,a~~b~~c,1\n" * 2)
    data = frame if name == "frame" else tmp_path / name
    assert kt.read_log(data).counts["rows"] == 6
    monkeypatch.setattr(limits, "MOST_ROWS", 5)
    with pytest.raises(kt.DataError, match="over 5 rows"):
        kt.read_log(data)


def oversized(folder):
    """Files past the real limits, which are small on disk, and the words that refuse each."""
    for name, (part, count) in {
        "rows.csv.gz": (b"\n", 21),
        "bytes.csv.gz": (b"x" * 999 + b"\n", 101),
        "line.csv.gz": (b"x", 2),
    }.items():
        (folder / name).write_bytes(gzip.compress(PLAIN.encode()) + gzip.compress(part * (10**7 // len(part))) * count)
    (folder / "cell.csv").write_text(PLAIN + f"s,{'x' * 10_001},1\n")
    with zipfile.ZipFile(folder / "size.zip", "w") as archive:
        archive.writestr("log.csv", PLAIN)
        archive.infolist()[0].file_size = 10**12
    with h5py.File(folder / "fit.nc", "w") as file:
        file.attrs["knowtrace_format"] = 1
        file.create_dataset("draws", (10**10,), np.float64, chunks=(1000,))
    return {
        "inspect rows.csv.gz": "200,000,000 rows",
        "inspect bytes.csv.gz": "200 times its size",
        "inspect line.csv.gz": "16,000,000 bytes",
        "inspect cell.csv": "limit is 10,000",
        "inspect size.zip": "100,000,000,000 bytes",
        "predict fit.nc": "32,000,000,000 bytes",
        "fit --chains 1000": "at most 256",
        "fit --chains 200 --draws 1000000": "1,000,000,000 values",
        "fit --model dkvmn --width 100000": "at most 512",
        "simulate --students 1000000000": "200,000,000 rows",
    }


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="memory is read from /proc")
def test_input_past_each_real_limit_is_refused_in_little_memory(tmp_path):
    expected = oversized(tmp_path)
    script = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30));"
        "from knowtrace.cli import main; statuses = [main(line.split()) for line in sys.argv[1:]];"
        "print(statuses, open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *expected], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    statuses, _, kilobytes = done.stdout.splitlines()[-1].rpartition(" ")
    assert (statuses, int(kilobytes) < 600_000) == (str([2] * len(expected)), True)
    assert [
        words for words, line in zip(expected.values(), done.stderr.splitlines(), strict=True) if words not in line
    ] == []
