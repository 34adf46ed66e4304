"""The result of a proof attempt: proved, refuted or undecided, with the reasons."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import sympy

lazy from workbench.proofs.certificate import Certificate

type Status = Literal["proved", "refuted", "undecided"]
type CertificateTree = Certificate | tuple[CertificateTree, ...]
type Printable = str | float | sympy.Basic | sympy.MatrixBase

MAX_PRINTED_BITS = 10_000  # of a number that is printed in full: Python rejects 4,300 digits

# MathJax and LaTeX escape differently inside \text{}, so these characters are set outside it.
_LATEX_ESCAPES = frozendict(
    {character: "\\" + character for character in "{}$&#%_"}
    | {
        "\\": r"\backslash ",
        "^": r"\hat{\ }",
        "~": r"\sim ",
        "<": r"\lt ",
        ">": r"\gt ",
        "`": "'",
        "\n": r"\ ",
    }
)


class ProofLine(str):
    """A line of a proof: plain text with its LaTeX form. `format_line` constructs one."""

    latex: str


def format_line(*parts: Printable) -> ProofLine:
    """Text and SymPy formulas, concatenated: `format_line("since ", Eq(a, b))`."""
    parts = tuple(map(_abbreviate_numbers, parts))
    result = ProofLine("".join(map(_format_text, parts)))
    result.latex = "".join(map(_format_latex, parts))
    return result


@dataclass(frozen=True, repr=False)
class Verdict:
    """The result of a proof attempt.

    A verdict is truthy only if it is proved, and `a & b` is the verdict on both claims.

    Attributes
    ----------
    status : {"proved", "refuted", "undecided"}
        "proved" is an exact zero under `assumptions`, and "refuted" has an exact counterexample.
        Everything else, numerical agreement included, is "undecided".
    scope : str
        What the verdict covers, for display.
    assumptions, steps : tuple of str
        The conditions of a proof, and the reasons for the status.
    counterexample : mapping or None
        The value of each unknown, if and only if the status is "refuted".
    certificate : Certificate, tuple or None
        For a matrix proof, the certificate, or one for each case or conjoined claim.
    is_general : bool
        Whether a proof covers every matrix size, every value of the scalars or every smooth
        function, rather than one instance or size.
    """

    status: Status
    scope: str = ""
    assumptions: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    counterexample: Mapping[sympy.Basic, sympy.Basic] | None = None
    certificate: CertificateTree | None = None
    is_general: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.status not in ("proved", "refuted", "undecided"):
            raise ValueError(f"status must be proved, refuted or undecided, not {self.status!r}")
        if (self.status == "refuted") != (self.counterexample is not None):
            raise ValueError("counterexample must be given if and only if status is 'refuted'")
        object.__setattr__(self, "assumptions", tuple(dict.fromkeys(self.assumptions)))
        object.__setattr__(self, "steps", tuple(self.steps))

    def __bool__(self) -> bool:
        return self.status == "proved"

    def __and__(self, other: Verdict) -> Verdict:
        return conjoin_verdicts([self, other]) if isinstance(other, Verdict) else NotImplemented

    def __repr__(self) -> str:
        return "\n  ".join(self._format_lines())

    def _repr_latex_(self) -> str:
        return format_latex_block(self._format_lines(), indent=r"\quad ")

    def _format_lines(self) -> list[ProofLine]:
        lines = [format_line(self.status, *([": ", self.scope] if self.scope else []))]
        lines += [format_line("assuming ", assumption) for assumption in self.assumptions]
        lines += [format_line(f"{number}. ", step) for number, step in enumerate(self.steps, 1)]
        lines += [format_line("at ", k, " = ", v) for k, v in (self.counterexample or {}).items()]
        return lines


def conjoin_verdicts(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on the conjunction: the first refutation, or else the weakest status.

    The certificate is the tuple of the parts' certificates, or the only one.
    """
    parts = list(verdicts)
    if not parts:
        raise ValueError("verdicts must not be empty")
    for part in parts:
        if part.status == "refuted":
            return part
    is_proved = all(parts)
    certificates = tuple(p.certificate for p in parts if is_proved and p.certificate is not None)
    return Verdict(
        "proved" if is_proved else "undecided",
        "; ".join(dict.fromkeys(part.scope for part in parts if part.scope)),
        tuple(assumption for part in parts for assumption in part.assumptions),
        tuple(step for part in parts for step in part.steps),
        certificate=certificates[0] if len(certificates) == 1 else certificates or None,
        is_general=is_proved and is_general_conjunction(parts),
    )


def is_general_conjunction(proofs: Iterable[Verdict]) -> bool:
    """Whether some proof is general and none is limited. A step without a scope is neutral."""
    flags = [proof.is_general for proof in proofs if proof.scope or proof.is_general]
    return bool(flags) and all(flags)


def format_latex_block(lines: Iterable[str], indent: str = "") -> str:
    """`lines` as LaTeX for a notebook, with `indent` before all but the first."""
    rows = rf" \\ {indent}".join(map(_format_latex, lines))
    return rf"$\displaystyle \begin{{array}}{{l}} {rows} \end{{array}}$"


class _MatrixTextPrinter(sympy.StrPrinter):
    """Prints matrices on one line, with .I and .T as in Python source."""

    def _print_Inverse(self, inverse: sympy.Inverse) -> str:
        return f"{self._format_operand(inverse.arg)}.I"

    def _print_Transpose(self, transpose: sympy.Transpose) -> str:
        return f"{self._format_operand(transpose.arg)}.T"

    def _print_MatrixBase(self, matrix: sympy.MatrixBase) -> str:
        return self._print(matrix.tolist())

    def _print_BlockMatrix(self, matrix: sympy.BlockMatrix) -> str:
        return self._print(matrix.blocks)

    def _format_operand(self, matrix: sympy.MatrixExpr) -> str:
        is_compound = (
            isinstance(matrix, sympy.MatAdd | sympy.MatMul) or type(matrix) is sympy.MatPow
        )
        return f"({self._print(matrix)})" if is_compound else self._print(matrix)


def _abbreviate_numbers(part: Printable) -> Printable:
    if not isinstance(part, sympy.Basic | sympy.MatrixBase):
        return part
    approximations = {
        r: sympy.Symbol(f"≈{r.evalf(6)}")
        for r in part.atoms(sympy.Rational)
        if max(abs(r.p), r.q).bit_length() > MAX_PRINTED_BITS
    }
    return part.xreplace(approximations) if approximations else part


def _format_text(part: Printable) -> str:
    if isinstance(part, sympy.Equality):
        return f"{_format_text(part.lhs)} = {_format_text(part.rhs)}"
    if isinstance(part, sympy.MatrixBase):
        return str(part.tolist())
    if isinstance(part, sympy.Basic):
        return _MatrixTextPrinter({"order": _get_term_order(part)}).doprint(part)
    return str(part)


def _get_term_order(formula: sympy.Basic) -> str | None:
    """To sort the terms of a sum, SymPy would evaluate the integrals and series among them."""
    return "none" if formula.has(sympy.Integral, sympy.Sum, sympy.Product) else None


def _format_latex(part: Printable) -> str:
    if isinstance(part, ProofLine):
        return part.latex
    if isinstance(part, sympy.Basic | sympy.MatrixBase) and _has_safe_names(part):
        return f"{{{sympy.latex(part, order=_get_term_order(part))}}}"
    pieces = (
        rf"}}{_LATEX_ESCAPES[c]}\text{{" if c in _LATEX_ESCAPES else c for c in _format_text(part)
    )
    return rf"\text{{{''.join(pieces)}}}".replace(r"\text{}", "")


def _has_safe_names(formula: sympy.Basic) -> bool:
    """Whether the names in `formula` are safe in LaTeX as SymPy prints them: unescaped."""
    atoms = formula.atoms(sympy.Symbol, sympy.MatrixSymbol, sympy.core.function.AppliedUndef)
    return all(c.isalnum() or c in "_'" for atom in atoms for c in atom.name)
