"""A space's kernel as stand-alone Python, R or C, as accurate as `Space.gram`."""

import keyword
import math
import textwrap
from collections.abc import Sequence
from typing import Protocol

import jinja2
import sympy

from workbench.core.errors import InputError
from workbench.spaces.derivation import Formulas
from workbench.symbolic.conditions import Condition, Domain
from workbench.symbolic.operators import Operator, Penalty
from workbench.symbolic.program import OPERATIONS, Instruction, Program, ProgramConstant
from workbench.symbolic.symbols import get_real_symbol, s, t, x

FILE_SUFFIXES = frozendict(python="py", r="r", c="c")

_HEADER_NOTE = """\
Written by workbench. The closed form cancels, so it is run with a bound on its error,
and again with longer numbers until 12 digits are right. The result is NaN if 10,000 bits do not
suffice, or if an exponent or an angle exceeds 1e12. Where the closed form is 0/0 at the
parameters given, the result is its limit."""


class ExportableSpace(Protocol):
    """The members of `Space` that the exporter reads. Its `repr` becomes the file's header."""

    @property
    def kernel(self) -> sympy.Expr: ...
    @property
    def penalty(self) -> Penalty: ...
    @property
    def operator(self) -> Operator: ...
    @property
    def domain(self) -> Domain: ...
    @property
    def valid_range(self) -> Domain: ...
    @property
    def parameters(self) -> tuple[str, ...]: ...
    @property
    def conditions(self) -> tuple[Condition, ...]: ...
    @property
    def dual_basis(self) -> Formulas: ...
    @property
    def zero_points(self) -> list[float]: ...


def generate_source(space: ExportableSpace, language: str) -> str:
    if language not in FILE_SUFFIXES:
        raise InputError(
            f"the language must be one of {', '.join(FILE_SUFFIXES)}, not {language!r}"
        )
    constants: list[ProgramConstant] = []
    parameters = [get_real_symbol(name) for name in space.parameters]
    # Domain ends are not perturbed, since K must be exactly 0 where a condition requires it.
    ends = sympy.Tuple(*space.domain).free_symbols
    perturbed_inputs = {
        p for p in parameters if p not in ends or p.name in space.penalty.parameters
    }
    programs: list[list[Instruction]] = []
    for formula in space.kernel, *(f.xreplace({x: s}) for f in space.dual_basis):
        program = Program([s, t, *parameters], perturbed_inputs, constants)
        result_step = program.compile_formula(formula)
        if not programs:
            result_step = program.require_nonnegative(result_step, _build_guards(space))
        programs.append(program.steps[: result_step + 1])
    lower, upper = (float(end) if end.is_number else math.nan for end in space.valid_range)
    # If constants are unpenalised, the intercept replaces one dual function that they involve.
    conditions = space.conditions[len(space.conditions) - len(space.dual_basis) :]
    has_constant_mode = space.operator.coefficients[0] == 0
    intercept_index = next(
        (k for k, c in enumerate(conditions) if has_constant_mode and c(sympy.S.One).doit() != 0),
        None,
    )
    lines = [*repr(space).splitlines(), "", _HEADER_NOTE]
    return _load_template(language).render(
        header=[part for line in lines for part in textwrap.wrap(line, 96) or [""]],
        names=[_format_identifier(name, language, space.parameters) for name in space.parameters],
        lower=-math.inf if math.isnan(lower) else lower,
        upper=math.inf if math.isnan(upper) else upper,
        zeros=space.zero_points,
        intercept=intercept_index is not None,
        beside=[k + 1 for k in range(len(conditions)) if k != intercept_index],
        operations=OPERATIONS,
        programs=programs,
        constants=constants,
    )


def _build_guards(space: ExportableSpace) -> list[sympy.Expr]:
    """Formulas that are negative where s ≤ t leave a symbolic domain, or the weight is negative."""
    (a, b), (lower, upper), weight = space.domain, space.valid_range, space.penalty.weight
    tolerance = (b - a) / 2**40  # a caller's end, such as 2*pi/w, is rounded
    guards = [s - lower + tolerance] if lower.free_symbols else []
    guards += [upper - t + tolerance] if upper.free_symbols else []
    if weight.free_symbols - {x} and not weight.is_positive:
        guards += [weight.xreplace({x: point}) for point in (a, t)]
    return guards


def _load_template(language: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("workbench.symbolic")
    environment = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["numbers"] = _format_digits
    return environment.get_template(f"kernel.{FILE_SUFFIXES[language]}.jinja")


def _format_digits(digits: Sequence[complex], imaginary_suffix: str) -> str:
    literals = (f"{z.real:.0f}" + f"{z.imag:+.0f}{imaginary_suffix}" * bool(z.imag) for z in digits)
    return textwrap.fill(", ".join(literals), 88, break_on_hyphens=False)


def _format_identifier(name: str, language: str, parameter_names: Sequence[str]) -> str:
    """An identifier for parameter `name` that collides with no keyword or template name."""
    if not name.isidentifier():
        raise InputError(f"the parameter {name!r} cannot be named in code")
    if language == "r":
        return f"`{name}`"
    if language == "c":
        return f"p{parameter_names.index(name)}" + f"_{name}" * name.isascii()
    if keyword.iskeyword(name) or name.startswith("_"):
        return (
            name + "_" * max(map(len, parameter_names))
            if f"{name}_" in parameter_names
            else f"{name}_"
        )
    return name
