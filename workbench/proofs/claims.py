"""The declaration of a claim, its check, and the outcome of running the check."""

import inspect
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import overload

lazy import sympy
lazy from matplotlib.figure import Figure

from workbench.core.errors import InputError
from workbench.proofs.evidence import Evidence
from workbench.proofs.verdict import Printable, Verdict, format_line, is_general_conjunction

type CheckItem = Verdict | Evidence | str | Mapping[str | sympy.Basic, Printable]
type CheckResult = CheckItem | Iterable[CheckResult]
type CheckFunction = Callable[[], CheckResult]
type FigureFunction = Callable[[Figure], object]

STATUSES = ("proved", "confirmed", "refuted", "undecided")
CORRECTION_KINDS = ("result", "condition", "wording")
_SIZE_SCOPE_PREFIX = "every size "
_QUANTIFIER_PREFIXES = ("every ", "each ")


@dataclass(frozen=True)
class Claim:
    """The description of a claim. All fields are text, so that it can pass between processes."""

    id: str
    statement: str
    expect: str = "proved"
    scope: str = ""
    affects: str | None = None
    remark: str = ""
    source: str = ""

    @property
    def has_general_scope(self) -> bool:
        """Whether the author declares the claim general, by quantifying each part of `scope`."""
        return all(part.startswith(_QUANTIFIER_PREFIXES) for part in self.scope.split("; "))


@dataclass(frozen=True)
class ClaimCheck:
    """A claim with the functions that check and illustrate it."""

    claim: Claim
    function: CheckFunction
    figure: FigureFunction | None = None


@dataclass(frozen=True)
class OutcomeStep:
    """One verdict or piece of evidence with the text before it, or text alone.

    The field names are keys in the output of `workbench check --json`.
    """

    words: str
    status: str = ""
    scope: str = ""
    assumptions: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """The result of a check: one of `STATUSES`, or "error" if it raised, crashed or timed out."""

    claim: Claim
    status: str
    scope: str = ""
    steps: tuple[OutcomeStep, ...] = ()
    counterexample: tuple[tuple[str, str], ...] = ()
    error: str = ""
    seconds: float = 0.0
    figure: tuple[bytes, str] | None = None  # SVG, and its caption
    is_general: bool = False  # proved for every size or for each order, not only on an instance

    @property
    def is_expected(self) -> bool:
        return self.status == self.claim.expect and not self.error


@overload
def claim(
    id: str,
    statement: str,
    check: None = None,
    *,
    expect: str = "proved",
    scope: str = "",
    affects: str | None = None,
    figure: FigureFunction | None = None,
) -> Callable[[CheckFunction], CheckFunction]: ...
@overload
def claim(
    id: str,
    statement: str,
    check: CheckFunction,
    *,
    expect: str = "proved",
    scope: str = "",
    affects: str | None = None,
    figure: FigureFunction | None = None,
) -> CheckFunction: ...
def claim(
    id: str,
    statement: str,
    check: CheckFunction | None = None,
    *,
    expect: str = "proved",
    scope: str = "",
    affects: str | None = None,
    figure: FigureFunction | None = None,
) -> CheckFunction | Callable[[CheckFunction], CheckFunction]:
    """Declare a claim for `workbench check`.

    Parameters
    ----------
    id : str
        An identifier, unique among the claims that run together.
    statement : str
        Text, with LaTeX between dollar signs.
    check : callable, optional
        Returns or yields verdicts and evidence. It may also yield text, which argues from one step
        to the next, and mappings, which name the current instance. Its docstring is a remark.
    expect : {"proved", "confirmed", "refuted", "undecided"}
        The expected status. A claim is as strong as its weakest step.
    scope : str
        What a proof covers, if the verdicts cannot know: "each order m ≤ 4". It overrides their
        scopes, and declares the proof general if it begins with "every" or "each".
    affects : {"result", "condition", "wording"}, optional
        Marks the claim as a correction of the source, and says what it corrects.
    figure : callable, optional
        Draws on the matplotlib Figure that it is given. Its docstring is the caption.

    Returns
    -------
    callable
        `check`, or without it a decorator that declares the decorated function as the check.

    Notes
    -----
    Only the steps are checked: not that they imply `statement`, nor that `scope` is true.
    """
    if not all(isinstance(text, str) and text.strip() for text in (id, statement)):
        raise InputError("a claim needs an id and a statement, both text")
    if expect not in STATUSES:
        raise InputError(f"{id}: expect must be one of {', '.join(STATUSES)}, not {expect!r}")
    if affects not in (None, *CORRECTION_KINDS):
        kinds = ", ".join(CORRECTION_KINDS)
        raise InputError(f"{id}: affects must be one of {kinds}, not {affects!r}")

    def register_check(function: CheckFunction) -> CheckFunction:
        if not callable(function):
            raise InputError(f"{id}: a check is a function, such as lambda: wb.verify(a, b)")
        remark = source = ""
        with suppress(OSError, TypeError):  # not every callable has source code
            source = inspect.getsource(function)
            remark = _normalize_whitespace(function.__doc__)
        text = _normalize_whitespace(statement)
        declaration = Claim(id, text, expect, str(scope), affects, remark, source)
        _get_module_checks().append(ClaimCheck(declaration, function, figure))
        return function

    return register_check if check is None else register_check(check)


def run_check(check: ClaimCheck) -> Outcome:
    """The outcome of `check`, run in this process."""
    start_time = time.process_time()
    try:
        outcome = _build_outcome(check.claim, check.function())
    except (Exception, SystemExit) as error:
        outcome = Outcome(check.claim, "error", error=format_exception(error))
    return replace(outcome, seconds=time.process_time() - start_time)


def format_exception(error: BaseException) -> str:
    """`error` on one line, with the first frame of its traceback that is outside workbench."""
    internal_prefixes = str(Path(__file__).parents[1]), "<"
    all_frames = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in all_frames if not frame.filename.startswith(internal_prefixes)]
    location = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{location}"


def _build_outcome(declaration: Claim, result: CheckResult) -> Outcome:
    steps: list[OutcomeStep] = []
    verdicts: list[Verdict] = []
    bindings: dict[str | sympy.Basic, Printable] = {}
    pending_text: list[str] = []
    items = _flatten_result(result)
    for item in items:
        if isinstance(item, str):
            pending_text.append(_normalize_whitespace(item))
        elif isinstance(item, Mapping):
            bindings |= item
        else:
            text, pending_text = " ".join(pending_text), []
            assumptions = item.assumptions if isinstance(item, Verdict) else ()
            steps.append(OutcomeStep(text, item.status, item.scope, assumptions, item.steps))
            if isinstance(item, Verdict):
                verdicts.append(item)
                if item.counterexample is not None:
                    bindings |= item.counterexample
                    break
    if not steps:
        raise InputError("the check gave no verdict and no evidence")
    statuses = {step.status for step in steps}
    status = next(s for s in ("refuted", "undecided", "confirmed", "proved") if s in statuses)
    if status == "refuted" == declaration.expect:
        # The steps before the last are the premises of a refutation, and prove nothing by failing.
        remaining = list(items)
        has_later_steps = any(isinstance(item, Verdict | Evidence) for item in remaining)
        if statuses - {"proved", "refuted"} or has_later_steps:
            status, pending_text = "undecided", ["A premise of the refutation was not proved."]
        else:
            pending_text = [_normalize_whitespace(s) for s in remaining if isinstance(s, str)]
    scope, is_general = _merge_scopes(step.scope for step in steps if step.status == status), False
    if status == "proved" and declaration.scope:
        scope, is_general = declaration.scope, declaration.has_general_scope
    elif status == "proved":
        is_general = is_general_conjunction(verdicts)
    elif status == "undecided":
        scope = ""
    if pending_text:
        steps.append(OutcomeStep(" ".join(pending_text)))
    values = tuple((format_line(name), format_line(value)) for name, value in bindings.items())
    counterexample = values if status == "refuted" else ()
    return Outcome(declaration, status, scope, tuple(steps), counterexample, is_general=is_general)


def _flatten_result(result: CheckResult) -> Iterator[CheckItem]:
    if isinstance(result, Verdict | Evidence | str | Mapping):
        yield result
    elif isinstance(result, Iterable):
        for item in result:
            yield from _flatten_result(item)
    else:
        raise InputError(
            f"a check gives verdicts (wb.verify) or evidence (wb.agree), not {result!r:.80}"
        )


def _merge_scopes(scopes: Iterable[str]) -> str:
    """The distinct scopes, with "every size n" and "every size p" merged into one."""
    parts = dict.fromkeys(part for scope in scopes for part in scope.split("; ") if part)
    size_scopes = [part for part in parts if part.startswith(_SIZE_SCOPE_PREFIX)]
    names = {name for s in size_scopes for name in s.removeprefix(_SIZE_SCOPE_PREFIX).split(", ")}
    merged = [_SIZE_SCOPE_PREFIX + ", ".join(sorted(names))] * bool(names)
    return "; ".join([*merged, *(part for part in parts if part not in size_scopes)])


def _normalize_whitespace(text: str | None) -> str:
    return " ".join((text or "").split())


def _get_module_checks() -> list[ClaimCheck]:
    """The checks of the executing module, which owns a claim even if a helper declares it."""
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_globals.setdefault("__claims__", [])
