"""`workbench check`: run files of claims and report each outcome."""

import sys
lazy import json
lazy from contextlib import nullcontext
lazy from dataclasses import asdict
lazy from functools import partial
lazy from pathlib import Path

import click
lazy import joblib
lazy from tqdm import tqdm

from workbench.core.errors import InputError
lazy from workbench.io.output import replace_atomically
lazy from workbench.proofs import claim_runner
lazy from workbench.proofs.claims import Outcome
lazy from workbench.proofs.report import render_report

_STATUS_COLORS = frozendict(proved="green", confirmed="cyan", refuted="magenta", undecided="yellow")


@click.command("check")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True))
@click.option("--html", metavar="FILE", help="Write a self-contained report, with figures.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table.")
@click.option("--only", metavar="PATTERN", multiple=True, help="Ids to run, such as 'W6-*'.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="Time limit for each claim.",
)
@click.option("--jobs", type=click.IntRange(1, 64), help="[default: one per core, at most 8]")
def run_check(
    paths: tuple[str, ...],
    html: str | None,
    as_json: bool,
    only: tuple[str, ...],
    timeout: float,
    jobs: int | None,
) -> None:
    """Check the claims in Python files or directories. The files are run: check only trusted ones.

    The exit status is 1 if any outcome is not the expected one.
    """
    files = claim_runner.find_claim_files(paths)
    report_path = html and Path(html).resolve()
    if report_path and (
        report_path.suffix in (".py", ".toml") or report_path in map(Path.resolve, files)
    ):
        raise InputError(f"cannot write {html}: a report would replace a source file")
    progress_interval = 0.1 if sys.stderr.isatty() else 10  # limits progress lines in a log
    metadata = {file.parent: claim_runner.read_paper_metadata(file.parent) for file in files}
    with replace_atomically(html) if html else nullcontext() as temporary_path:
        sections = claim_runner.run_claim_files(
            files,
            only=only,
            seconds=timeout,
            jobs=jobs or min(joblib.cpu_count(), 8),
            figures=bool(html),
            progress=partial(tqdm, unit=" claims", leave=False, mininterval=progress_interval),
        )
        if not sections:
            matching = f" that match {' or '.join(only)}" * bool(only)
            raise InputError(f"no claims{matching} in {', '.join(paths)}: wb.claim declares one")
        outcomes = [outcome for section in sections for outcome in section.outcomes]
        status_counts = claim_runner.count_outcomes(outcomes)
        if temporary_path:
            temporary_path.write_text(render_report(sections, metadata), "utf-8")
    if as_json:
        click.echo(
            json.dumps(
                {"claims": list(map(_build_record, outcomes)), "tally": status_counts}, indent=1
            )
        )
    else:
        click.echo(_format_table(outcomes, status_counts))
    if status_counts["unexpected"]:
        raise SystemExit(1)


def _build_record(outcome: Outcome) -> dict[str, object]:
    claim = outcome.claim
    return {
        "id": claim.id,
        "status": outcome.status,
        "scope": outcome.scope,
        "expected": claim.expect,
        "statement": claim.statement,
        "affects": claim.affects,
        "steps": list(map(asdict, outcome.steps)),
        "counterexample": dict(outcome.counterexample) if outcome.status == "refuted" else None,
        "error": outcome.error or None,
        "seconds": round(outcome.seconds, 3),
    }


def _format_table(outcomes: list[Outcome], status_counts: dict[str, int]) -> str:
    width, rows = max(len(outcome.claim.id) for outcome in outcomes), []
    for outcome in outcomes:
        status = click.style(f"{outcome.status:<9}", fg=_STATUS_COLORS.get(outcome.status, "red"))
        rows.append(f"{outcome.claim.id:<{width}}  {status}  {outcome.scope}".rstrip())
        if not outcome.is_expected:
            rows.append(click.style(f"  ! expected {outcome.claim.expect}", fg="red", bold=True))
            rows += [f"    {text}" for text in _describe_failure(outcome)]
    counts = [
        f"{status_counts[status]} {status}"
        for status in (*_STATUS_COLORS, "error")
        if status_counts[status]
    ]
    if status_counts["general"]:
        counts[0] += f" ({status_counts['general']} for every size or each order)"
    conclusion = (
        f"{status_counts['unexpected']} not as expected"
        if status_counts["unexpected"]
        else "All as expected"
    )
    total = f"{len(outcomes)} claim{'s' * (len(outcomes) > 1)}"
    return "\n".join([*rows, "", f"{total}: {', '.join(counts)}. {conclusion}."])


def _describe_failure(outcome: Outcome) -> list[str]:
    """Return the error, the first step that was not proved, and any counterexample."""
    failed = [step for step in outcome.steps if step.status in ("refuted", "undecided")]
    texts = [outcome.error, *(text for step in failed[:1] for text in (step.words, *step.lines))]
    texts += [f"at {name} = {value}" for name, value in outcome.counterexample]
    return [text[:200] for text in texts if text]
