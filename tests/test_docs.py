"""Every Python snippet in the docs and every example runs, and every relative link resolves."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])
SCRIPTS = sorted([*ROOT.glob("examples/*.py"), *ROOT.glob("derivations/*.py")])


def format_relative_path(path):
    return str(path.relative_to(ROOT))


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=format_relative_path)
def test_documentation_snippets_run(page, working_directory):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for snippet in re.findall(r"^```python\n(.*?)^```", text, re.S | re.M):
        exec(compile(snippet, format_relative_path(page), "exec"), namespace)
    prose = re.sub(r"```.*?```|`.*?`", "", text, flags=re.S)
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / link).exists(), link


@pytest.mark.parametrize("script", SCRIPTS, ids=format_relative_path)
def test_example_script_runs(script, working_directory, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("arguments", [["-c", "import workbench"], ["-m", "workbench", "--help"]])
def test_startup_imports_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "workbench" in log
    assert not re.search(r"\b(sympy|numba|matplotlib|numpy)\b", log)
