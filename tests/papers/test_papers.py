"""Every claim of papers/, as `workbench check` runs it."""

import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import workbench as wb
from workbench.proofs import claim_runner as papers
from workbench.proofs import report
from workbench.proofs.claims import run_check

ROOT = Path(__file__).parents[2] / "papers"
CHECKS = {
    c.claim.id: c for file in papers.find_claim_files([ROOT]) for c in papers.load_checks(file)
}

HUANG_LU = """fn1 H1 norm0 adj eq2.1 kl eq2.3 lem2.1 lem2.1s lem2.1m thm2.2 mse square case2 kw71
    diffuse cor2.3 eq3.2 li thm3.1 rho rhoiff cross eq3.5 minimax eq3.6 sobolev riesz solve thm4.1
    thm5.1 thm5.2 ex1var ex1adj ex1 ex2 ex2mom ex3dual ex3basis eq6.1"""
WAHBA = """per perbc km rk Mnu H1 dual norm semi ls rank rep gram span reduced cd system qr natural
    count count2 interp degree decomp resid infl AT eig smoother lim0 liminf"""
INVENTORY = {f"HL-{id}" for id in HUANG_LU.split()} | {f"W6-{id}" for id in WAHBA.split()}
INSTANCES = {"HL-eq2.1", "HL-sobolev", "W6-decomp"}

# For each misprint that changes a result, the printed value and the correct one.
MISPRINTS = {
    "HL-thm2.2:printed": ("[[1], [5]]", "[[1], [3]]"),
    "HL-thm4.1:printed": ("[[5/4], [5/2]]", "[[2], [1]]"),
    "HL-ex1:printed": ("[[5/4], [5/2]]", "[[2], [1]]"),
    "HL-thm5.1:printed": ("[[3/4], [5/4]]", "[[1], [1]]"),
    "HL-eq6.1:printed": ("[[0], [-3]]", "[[0], [1]]"),
    "HL-ex3dual:printed": ("2/3", "1"),
    "W6-Mnu:printed": ("0", "1"),
    "W6-lim0:printed": ("[[1/2, 1/2], [1/2, 1/2]]", "[[1, 0], [0, 1]]"),
}


@pytest.mark.parametrize("id", CHECKS)
def test_claim_has_the_expected_outcome(id):
    outcome = run_check(CHECKS[id])
    assert outcome.is_expected, outcome
    assert outcome.scope
    assert bool(outcome.counterexample) == (outcome.status == "refuted")
    if id in INVENTORY:
        assert outcome.is_general == (id not in INSTANCES)
    if id in MISPRINTS:
        refutation = next(step for step in outcome.steps if step.status == "refuted")
        assert tuple(text.split(" is ")[1] for text in refutation.lines) == MISPRINTS[id]
    for text in outcome.claim.statement, outcome.claim.remark, *(s.words for s in outcome.steps):
        assert not set(report.render_prose(text)) & set("$\\"), "a formula did not render"


def test_the_papers_are_covered():
    assert len(INVENTORY) == 71
    assert {id.partition(":")[0] for id in CHECKS} == INVENTORY <= set(CHECKS)
    assert {id for id in CHECKS if CHECKS[id].claim.affects == "result"} == set(MISPRINTS)


@pytest.mark.parametrize("id", [id for id in CHECKS if CHECKS[id].figure])
def test_figure_renders(id):
    svg, caption = papers.render_figure(CHECKS[id])
    assert caption
    assert ElementTree.fromstring(svg).findall(".//*[@clip-path]"), "nothing was drawn"


def test_only_the_public_api_is_used():
    for file in ROOT.rglob("*.py"):
        text = file.read_text("utf-8")
        assert "workbench." not in text
        assert set(re.findall(r"\bwb\.(\w+)", text)) <= set(wb.__all__)


# For each fault, the claims whose status must change, and one that does not depend on it.
FAULTS = {
    "kernel": (
        "W6-per W6-perbc W6-rk W6-Mnu W6-H1 W6-natural W6-degree HL-eq2.1:numeric",
        "W6-dual",
    ),
    "solver": (
        "HL-thm2.2:numeric HL-thm3.1:numeric HL-thm4.1:numeric HL-diffuse:numeric HL-mse:numeric"
        " HL-minimax:numeric HL-mse:simulation HL-thm2.2:rivals W6-cd:solver W6-infl:solver"
        " W6-natural:solver",
        "W6-AT",
    ),
    "adjoint": (
        "HL-adj HL-lem2.1 HL-riesz HL-solve HL-thm4.1 HL-ex1adj HL-thm4.1:numeric"
        " HL-thm2.2:printed",
        "HL-lem2.1m",
    ),
    "formula": (
        "HL-lem2.1m HL-thm2.2 HL-diffuse HL-cor2.3 HL-thm3.1 HL-eq3.5 HL-minimax HL-ex1"
        " W6-cd W6-system W6-qr W6-infl W6-lim0 W6-liminf",
        "W6-ls",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_injected_fault_changes_the_dependent_claims(fault):
    dependent_ids, independent_id = FAULTS[fault]
    # In a subprocess, so that no cache keeps a corrupted value.
    command = [sys.executable, Path(__file__).with_name("faults.py"), fault, independent_id]
    statuses = json.loads(subprocess.check_output([*command, *dependent_ids.split()]))
    assert statuses.pop(independent_id) == "proved"
    for id in dependent_ids.split():
        assert statuses[id] in {"refuted", "undecided"} - {CHECKS[id].claim.expect}, id
