"""Checks that formulas are real-valued: inner products here are real, and conjugate nothing."""

from collections.abc import Iterator, Sequence
from itertools import product

import sympy
from sympy.core.function import AppliedUndef
from sympy.logic.boolalg import Boolean

from workbench.core.errors import InputError
from workbench.symbolic.parsing import convert_to_expression
from workbench.symbolic.roots import Root
from workbench.symbolic.symbols import get_real_symbol

type Bounds = tuple[sympy.Expr, sympy.Expr]

_SAMPLE_COUNT = 65
# Real wherever their arguments are real and their values are finite.
_REAL_FUNCTIONS = tuple(
    getattr(sympy, name)
    for names in (
        "exp sin cos tan cot sec csc sinc sinh cosh tanh coth sech csch atan atan2 asinh",
        "erf erfc erfi Si Shi fresnels fresnelc airyai airybi airyaiprime airybiprime",
        "gamma factorial Abs sign floor ceiling frac Mod re im arg conjugate",
        "Heaviside DiracDelta KroneckerDelta",
    )
    for name in names.split()
)
_REAL_TYPES = (AppliedUndef, *_REAL_FUNCTIONS)


def require_real_symbols(value: object, description: str) -> None:
    """Raise InputError if a symbol in `value` is declared complex or non-real.

    A symbol without assumptions is matched by name and taken as real.
    """
    if isinstance(value, sympy.Basic | sympy.MatrixBase):
        for atom in value.atoms(sympy.Symbol, AppliedUndef):
            if atom.is_real is False or (atom.is_complex and not atom.is_real):
                raise InputError(f"{description} must be real, but {atom} is declared complex")


def read_formula(value: object, description: str) -> sympy.Expr:
    """As `convert_to_expression`, which makes symbols real, but rejects complex ones."""
    require_real_symbols(value, description)
    return convert_to_expression(value)


def require_real(
    formula: sympy.Basic, description: str, bounds: dict[sympy.Symbol, Bounds] | None = None
) -> list[sympy.Expr]:
    """Raise InputError if a subexpression of `formula` is non-real for variables within `bounds`.

    Returns the subexpressions whose realness depends on parameters, such as sqrt(a), or is
    supported only by samples. A verdict must list them as assumptions.
    """
    require_real_symbols(formula, description)
    undetermined = []
    for node, guard, node_bounds in _find_complex_candidates(formula, sympy.true, bounds or {}):
        real_node = node.xreplace(
            {v: get_real_symbol(v.name) for v in node.atoms(sympy.Symbol) if not v.is_real}
            | {call: sympy.Dummy(real=True) for call in node.atoms(AppliedUndef)}
        )
        guarded = sympy.Piecewise((node, guard), (0, True))
        ranges = {v: ends for v, ends in node_bounds.items() if guarded.has(v)}
        if real_node.is_extended_real or _is_real_between_bounds(real_node, ranges):
            continue
        sample_count = _SAMPLE_COUNT if len(ranges) < 2 else 9
        points = product(*(sample_interval(ends, sample_count) for ends in ranges.values()))
        # Inner limits of integration may depend on outer variables, so they are substituted first.
        samples = (guarded.subs([*zip(ranges, point, strict=True)][::-1]) for point in points)
        if _is_nonreal(real_node) or any(map(_is_nonreal, samples)):
            raise InputError(f"{description} must be real, but it contains the non-real {node}")
        undetermined.append(guarded)
    return list(dict.fromkeys(undetermined))


def get_untyped_symbols(formula: sympy.Basic) -> list[sympy.Symbol]:
    """The free scalar symbols of `formula` that are not declared real, without matrix sizes."""
    matrices = [e for e in sympy.preorder_traversal(formula) if isinstance(e, sympy.MatrixExpr)]
    sizes = sympy.Tuple(*(matrix.shape for matrix in matrices)).free_symbols
    symbols = formula.free_symbols - sizes
    return list(sympy.ordered(v for v in symbols if type(v) is sympy.Symbol and not v.is_real))


def sample_interval(bounds: Bounds, count: int = _SAMPLE_COUNT) -> Sequence[sympy.Expr]:
    """`count` equispaced points with both ends, or a geometric grid if an end is infinite."""
    lower, upper = bounds
    if not (lower.is_infinite or upper.is_infinite):
        return [lower + (upper - lower) * k / (count - 1) for k in range(count)]
    origin = next((end for end in bounds if not end.is_infinite), sympy.S.Zero)
    signs = [sign for sign, end in ((-1, lower), (1, upper)) if end.is_infinite]
    return [origin, *(origin + sign * sympy.S(2) ** k for k in range(-8, 9) for sign in signs)]


def _find_complex_candidates(
    node: sympy.Basic, guard: Boolean, bounds: dict[sympy.Symbol, Bounds]
) -> Iterator[tuple[sympy.Expr, Boolean, dict[sympy.Symbol, Bounds]]]:
    """Subexpressions that may map real arguments to complex values, innermost first.

    Each comes with the condition under which it is evaluated, and the bounds of its variables.
    """
    if isinstance(node, Root):  # occurs only in the real sums of a derived space
        return
    if isinstance(node, sympy.Piecewise):
        for branch, condition in node.args:
            yield from _find_complex_candidates(branch, guard & condition, bounds)
            guard &= ~condition
        return
    if isinstance(node, sympy.Integral):
        bounds = bounds | {limit[0]: limit[1:] for limit in node.limits[::-1] if len(limit) == 3}
    if isinstance(node, sympy.Mul):
        steps = (f.args[0] >= 0 for f in node.args if isinstance(f, sympy.Heaviside))
        guard = sympy.And(guard, *steps)
    for argument in node.args:
        yield from _find_complex_candidates(argument, guard, bounds)
    if (
        node is sympy.I
        or (isinstance(node, sympy.Pow) and not node.exp.is_integer)
        or (isinstance(node, sympy.Function | sympy.CRootOf) and not isinstance(node, _REAL_TYPES))
    ):
        yield node, guard, bounds


def _is_nonreal(value: sympy.Expr) -> bool:
    return value.is_extended_real is False and not value.is_infinite


def _is_real_between_bounds(node: sympy.Expr, ranges: dict[sympy.Symbol, Bounds]) -> bool:
    """Whether SymPy's sign rules show `node` to be real in the interior of every range."""
    for variable, (lower, upper) in reversed(ranges.items()):
        offset = sympy.Dummy(positive=True)
        if not lower.is_infinite:
            interior = (
                lower + offset if upper.is_infinite else (lower + upper * offset) / (1 + offset)
            )
            node = node.subs(variable, interior)
    return bool(ranges and node.args and node.func(*map(sympy.factor, node.args)).is_extended_real)
