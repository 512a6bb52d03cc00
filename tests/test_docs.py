import re
import shlex
from pathlib import Path

import pytest

from knowtrace.cli import main
from knowtrace.inference.diagnosis import FLAGS

pytestmark = pytest.mark.second_stack

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL))


@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page, "python")))
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks(page, "python"), names)
    assert "kt" in names


def test_the_readmes_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [line for line in blocks("README.md", "sh").splitlines() if line.startswith("knowtrace ")]
    assert {main(shlex.split(line, comments=True)[1:]) for line in lines} == {0}


def test_every_flag_is_explained():
    assert [flag for flag in FLAGS if f"| `{flag}` |" not in PAGES["inference.md"]] == []
