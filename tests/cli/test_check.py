import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from workbench.cli.main import main
from workbench.proofs import claim_runner as claim_runner

VALID_CLAIMS = '''"""A section.

Its introduction."""
import workbench as wb
from .notation import VALUE

def draw_figure(figure):
    """A caption."""
    figure.subplots().plot([0, 1])

wb.claim("true", "$1 = 1$", lambda: wb.verify(VALUE, 1), figure=draw_figure)
wb.claim("false", "$x = 1$", lambda: wb.verify(wb.x, VALUE), expect="refuted")
wb.claim("close", "Nearly.", lambda: wb.agree(VALUE, 1.001, 2), expect="confirmed")
'''
FAILING_CLAIMS = """import os, sys, time
import workbench as wb

PROVED = wb.Verdict("proved")
wb.claim("raises", "s", lambda: 1 / 0)
wb.claim("exits", "s", lambda: sys.exit(0))
wb.claim("hangs", "s", lambda: time.sleep(1000))
wb.claim("crashes", "s", lambda: os._exit(7))
wb.claim("wrong", "s", lambda: PROVED, expect="refuted")
wb.claim("prints", "s", lambda: print("noise") or PROVED)
"""


@pytest.fixture(autouse=True)
def create_claim_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in ("one", 1), ("two", 2):
        Path(name).mkdir()
        Path(name, "notation.py").write_text(f"VALUE = {value}")
        Path(name, "claims.py").write_text(VALID_CLAIMS)


def run_check(*arguments):
    return CliRunner().invoke(main, ["check", "--jobs", "1", *arguments])


def test_table_and_report():
    Path("one/paper.toml").write_text('title = "A paper"\nnotation = {x = "a number"}')
    result = run_check("one", "one/claims.py", "--html", "report.html")
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "true   proved     this instance",
        "false  refuted    this instance",
        "close  confirmed  2 digits",
        "",
        "3 claims: 1 proved, 1 confirmed, 1 refuted. All as expected.",
    ]
    assert "0/3" in result.stderr
    report_html = Path("report.html").read_text("utf-8")
    for text in "A paper", "a number", "Its introduction", "A caption", "data:image/svg+xml":
        assert text in report_html


def test_unexpected_outcome_is_explained():
    result = run_check("two", "--only", "tr*")
    assert result.exit_code == 1
    assert "! expected proved\n    the left side is 2" in result.stdout
    assert result.stdout.endswith("1 claim: 1 refuted. 1 not as expected.\n")


def test_failures_are_reported_and_remaining_claims_run(capfd):
    Path("bad.py").write_text(FAILING_CLAIMS)
    Path("broken.py").write_text("import workbench\nworkbench.claim(")
    result = run_check("broken.py", "bad.py", "--json", "--timeout", "1")
    assert result.exit_code == 1
    claims = {claim["id"]: claim for claim in json.loads(result.stdout)["claims"]}
    assert [claim["status"] for claim in claims.values()] == 5 * ["error"] + 2 * ["proved"]
    assert "SyntaxError" in claims["broken.py"]["error"]
    assert "bad.py, line 5" in claims["raises"]["error"]
    assert "after 1 s" in claims["hangs"]["error"]
    assert "exit code 7" in claims["crashes"]["error"]
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["one", "two"], "more than one claim has the id true, false, close"),
        (["empty", "--html", "kept.html"], "no claims in empty"),
        (["one", "--html", "one/notation.py"], "would replace a source file"),
        (["one", "--html", "nowhere/report.html"], "cannot write"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    Path("empty").mkdir()
    Path("kept.html").write_text("kept")
    result = run_check(*arguments)
    assert result.exit_code == 1
    assert message in result.stderr
    assert Path("kept.html").read_text() == "kept"


@pytest.mark.parametrize("text", ["title = ", "title = 1", 'author = "A"', 'notation = "x"'])
def test_invalid_paper_metadata_is_rejected(text):
    Path("one/paper.toml").write_text(text)
    assert "cannot read" in run_check("one").stderr


def test_each_directory_imports_its_own_notation_module():
    assert [
        claim_runner.load_claim_module(Path(name, "claims.py")).VALUE for name in ("one", "two")
    ] == [1, 2]


def test_a_claim_belongs_to_the_file_that_declares_it():
    Path("one/more.py").write_text("from .claims import wb\nwb.claim('more', 's', print)")
    assert [c.claim.id for c in claim_runner.load_checks(Path("one/more.py"))] == ["more"]
    assert len(claim_runner.load_checks(Path("one/claims.py"))) == 3


def test_discovery_skips_private_hidden_and_non_python_files():
    for name in "one/_draft.py", "one/.venv/claims.py", "one/notes.txt":
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(VALID_CLAIMS)
    assert claim_runner.find_claim_files(["one"]) == [Path("one/claims.py")]
