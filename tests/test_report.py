from pathlib import Path
from urllib.parse import unquote

import pytest
import sympy
from bs4 import BeautifulSoup

import workbench as wb
from workbench.proofs.claim_runner import Paper, Section
from workbench.proofs.claims import Claim, ClaimCheck, Outcome, run_check
from workbench.proofs.report import render_proof_line, render_prose, render_report
from workbench.proofs.verdict import format_line

INJECTED_MARKUP = '"><u onclick="x">text</u>'


def parse_html(text):
    return BeautifulSoup(text, "html.parser")


def render_page(*outcomes, text="Title"):
    section = Section(Path("paper/file.py"), text, text, outcomes)
    return parse_html(
        render_report([section], {Path("paper"): Paper(text, text, text, {text: text})})
    )


@pytest.mark.parametrize(
    "text",
    [
        INJECTED_MARKUP,
        f"${INJECTED_MARKUP}$",
        rf"$\text{{{INJECTED_MARKUP}}}$",
        rf"$\frac{{\text{{{INJECTED_MARKUP}}}}}{{\text{{&lt;u&gt;}}}}$",
        r"$\href{page.html}{x} \style{position:fixed}{y} \class{warning}{z}$",
    ],
)
def test_markup_is_escaped(text):
    symbol = sympy.Symbol(text)
    verdict = wb.Verdict("refuted", text, (text,), (format_line(text, symbol),), {symbol: text})
    claim = Claim(text, text, "refuted", text, "result", text, text)
    failed = Outcome(claim, "error", error=text, figure=(b"", text))
    document = render_page(run_check(ClaimCheck(claim, lambda: [text, verdict])), failed, text=text)
    assert not document.select("u, script, [onclick], [style], math [href], math [class]")
    assert document.article.header.a.text == text


def test_page_is_self_contained_and_links_resolve():
    claims = [Claim(id, "$x^2$") for id in ("a:printed", "b c")]
    document = render_page(*(Outcome(claim, "proved", figure=(b"<svg/>", "")) for claim in claims))
    assert all(tag["src"].startswith("data:") for tag in document.select("[src]"))
    targets = {unquote(tag["href"]) for tag in document.select("[href]")}
    assert targets == {f"#{tag['id']}" for tag in document.select("[id]")}
    assert len(document.select("article math msup")) == 2


def test_summary_lists_unexpected_outcomes():
    document = render_page(
        Outcome(Claim("good", "s"), "proved"), Outcome(Claim("bad", "s"), "undecided")
    )
    assert [link.text for link in document.select("p.warning a")] == ["bad"]
    counts = [tag.text for tag in document.select(".tally b")]
    assert counts == ["1 proved", "0 confirmed", "0 refuted", "1 undecided"]


@pytest.mark.parametrize("text", ["from $5 to $6", "a $ sign $ or two", "$x^$"])
def test_text_without_a_valid_formula_is_unchanged(text):
    assert parse_html(render_prose(text)).text == text


def test_formulas_become_mathml():
    assert parse_html(render_prose(r"\$1, if $\alpha < 1$")).text == "$1, if α<1"
    document = parse_html(
        render_proof_line(format_line("at ", sympy.Matrix([[1, 2], [3, 4]]), " & $5"))
    )
    assert [cell.text for cell in document.select("mtd")] == list("1234")
    assert document.text.startswith("at ") and document.text.endswith(" & $5")
