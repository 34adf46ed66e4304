"""Discovery and loading of claim files, and their execution in worker processes with timeouts."""

import hashlib
import importlib.util
import inspect
import io
import multiprocessing
import os
import re
import sys
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import cast

import pebble
lazy import matplotlib
lazy from matplotlib.figure import Figure

from workbench.core.errors import InputError
from workbench.proofs.claims import (
    STATUSES,
    Claim,
    ClaimCheck,
    Outcome,
    format_exception,
    run_check,
)

MIN_LOAD_TIMEOUT_SECONDS = 60.0  # a worker imports SymPy first, whatever the timeout of a claim

_FIGURE_STYLE = frozendict(
    {
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "svg.hashsalt": "workbench",
    }
)


@dataclass(frozen=True)
class Paper:
    """The metadata of a directory of claim files, from its paper.toml."""

    title: str
    citation: str = ""
    about: str = ""
    notation: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Section:
    """The outcomes of one claim file. Its docstring gives the title and the introduction."""

    path: Path
    title: str
    introduction: str
    outcomes: tuple[Outcome, ...]


def find_claim_files(paths: Iterable[str | Path]) -> list[Path]:
    """The files in `paths`, and the .py files under its directories that contain "claim"."""
    claim_files = []
    for path in map(Path, paths):
        if not path.is_dir():
            claim_files.append(path)
        for directory, subdirectories, names in os.walk(path):
            subdirectories[:] = sorted(d for d in subdirectories if not d.startswith((".", "_")))
            files = (Path(directory, n) for n in sorted(names) if re.match(r"[^._].*\.py$", n))
            claim_files += [file for file in files if re.search(rb"\bclaim\b", file.read_bytes())]
    return list({path.resolve(): path for path in claim_files}.values())


def read_paper_metadata(directory: Path) -> Paper:
    """The metadata in the paper.toml of `directory`. The default title is the directory's name."""
    path, title = directory / "paper.toml", directory.resolve().name
    if not path.exists():
        return Paper(title)
    try:
        metadata = replace(Paper(title), **tomllib.loads(path.read_text("utf-8")))
        texts = metadata.title, metadata.citation, metadata.about, *metadata.notation.values()
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("a value is not text")
    except (ValueError, TypeError, AttributeError) as error:
        keys = "title, citation, about and a table notation"
        raise InputError(f"cannot read {path}, which may hold {keys}: {error}") from None
    return metadata


def load_claim_module(path: Path) -> ModuleType:
    """Import `path` once, with its directory as the package, so that relative imports work."""
    path = path.resolve()
    package = "claims_" + hashlib.sha256(bytes(path.parent)).hexdigest()[:12]
    name = f"{package}.{path.stem.replace('.', '_')}"
    if package not in sys.modules:
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(path.parent)]
        sys.modules[package] = importlib.util.module_from_spec(spec)
    if name not in sys.modules:
        loader = SourceFileLoader(name, str(path))
        module = importlib.util.module_from_spec(ModuleSpec(name, loader, origin=str(path)))
        module.__file__, sys.modules[name] = str(path), module
        try:
            loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load_checks(path: Path) -> list[ClaimCheck]:
    return getattr(load_claim_module(path), "__claims__", [])


def render_figure(check: ClaimCheck) -> tuple[bytes, str]:
    """The figure of a claim as SVG, and its caption."""
    assert check.figure is not None
    with matplotlib.rc_context(dict(_FIGURE_STYLE)):
        figure, svg = Figure(figsize=(8, 3.4), layout="constrained"), io.BytesIO()
        check.figure(figure)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue(), inspect.getdoc(check.figure) or ""


def run_claim_files(
    files: Sequence[Path],
    *,
    only: Sequence[str] = (),
    seconds: float = 60,
    jobs: int = 1,
    figures: bool = False,
    progress: Callable[..., Iterable[object]] = lambda futures, total: futures,
) -> list[Section]:
    """Run the claims in `files`, or those whose ids match a pattern in `only`.

    A claim that raises, crashes or takes more than `seconds` is an "error", and so is a file that
    cannot be loaded. Neither affects the other claims.
    """
    context = cast(ModuleType, multiprocessing.get_context("spawn"))  # pebble's annotation
    pool = pebble.ProcessPool(jobs, initializer=_redirect_stdout, context=context)
    try:
        load_timeout = max(seconds, MIN_LOAD_TIMEOUT_SECONDS)
        listings = [pool.schedule(_list_claims, [path], timeout=load_timeout) for path in files]
        sections, tasks = [], {}
        for path, listing in zip(files, listings, strict=True):
            failure = _describe_failure(listing, load_timeout)
            docstring, claims, failure = ("", [], failure) if failure else listing.result()
            load_error = Outcome(
                Claim(str(path), "The file can be loaded."), "error", error=failure
            )
            title, _, introduction = (docstring or path.stem).partition("\n\n")
            sections.append(
                Section(path, title.rstrip("."), introduction, (load_error,) * bool(failure))
            )
            for index, claim in enumerate(claims):
                if not only or any(fnmatchcase(claim.id, pattern) for pattern in only):
                    tasks[path, index] = claim
        _require_distinct_ids(claim.id for claim in tasks.values())
        futures = {
            key: pool.schedule(_run_claim, [*key, figures], timeout=seconds) for key in tasks
        }
        for _ in progress(as_completed(futures.values()), total=len(futures)):
            pass
    finally:
        pool.stop()
        pool.join()

    outcomes: dict[Path, tuple[Outcome, ...]] = {s.path: s.outcomes for s in sections}
    for key, future in futures.items():
        failure = _describe_failure(future, seconds)
        outcome = Outcome(tasks[key], "error", error=failure) if failure else future.result()
        outcomes[key[0]] += (outcome,)
    return [replace(s, outcomes=outcomes[s.path]) for s in sections if outcomes[s.path]]


def count_outcomes(outcomes: Sequence[Outcome]) -> dict[str, int]:
    """The number of outcomes with each status, with a general proof, and not as expected."""
    counts = Counter(outcome.status for outcome in outcomes)
    return {status: counts[status] for status in (*STATUSES, "error")} | {
        "general": sum(outcome.is_general for outcome in outcomes),
        "unexpected": sum(not outcome.is_expected for outcome in outcomes),
    }


def _redirect_stdout() -> None:
    os.dup2(2, 1)  # the output of a check must not corrupt the JSON on stdout
    sys.stdout = sys.stderr


def _list_claims(path: Path) -> tuple[str, list[Claim], str]:
    """The docstring of the file, its claims, and an error message if it cannot be loaded."""
    try:
        return (
            inspect.getdoc(load_claim_module(path)) or "",
            [check.claim for check in load_checks(path)],
            "",
        )
    except (Exception, SystemExit) as error:
        return "", [], format_exception(error)


def _run_claim(path: Path, index: int, renders_figure: bool) -> Outcome:
    check = load_checks(path)[index]
    outcome = run_check(check)
    if not renders_figure or check.figure is None:
        return outcome
    try:
        return replace(outcome, figure=render_figure(check))
    except Exception as error:
        message = outcome.error or f"the figure failed: {format_exception(error)}"
        return replace(outcome, error=message)


def _describe_failure[T](future: Future[T], seconds: float) -> str:
    """The error message of `future`, or an empty string if it succeeded."""
    error = future.exception()
    if isinstance(error, TimeoutError):
        return f"ran too long, and was stopped after {seconds:g} s"
    if isinstance(error, pebble.ProcessExpired):
        return f"its process ended with exit code {error.exitcode}"
    return "" if error is None else f"{type(error).__name__}: {error}"


def _require_distinct_ids(ids: Iterable[str]) -> None:
    if duplicates := [id for id, count in Counter(ids).items() if count > 1]:
        raise InputError(f"more than one claim has the id {', '.join(duplicates)}")
