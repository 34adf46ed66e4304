"""The SymPy classes that each proof strategy supports. A subclass of one is not supported.

Add a class only if its value depends on nothing but its operands, or if `domains.py` checks the
variables that it binds. tests/proofs/test_node_types.py tests every class in SymPy.
"""

from collections.abc import Iterable, Iterator

import sympy
from sympy.assumptions import AppliedPredicate
from sympy.core.function import AppliedUndef, UndefinedFunction
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.matrices.expressions.matexpr import MatrixElement

from workbench.proofs.verdict import ProofLine, format_line
from workbench.symbolic.roots import Root

type NodeTypes = frozenset[type]

MAX_PRINTED_CHARACTERS = 120


def _get_types(*groups: str) -> NodeTypes:
    """The classes of the SymPy names in `groups`. A constant, such as pi, denotes its class."""
    values = (getattr(sympy, name) for group in groups for name in group.split())
    return frozenset(value if isinstance(value, type) else type(value) for value in values)


_NUMBERS = _get_types(
    "Integer Rational Float I pi E EulerGamma Catalan GoldenRatio TribonacciConstant CRootOf"
) | {type(sympy.S(value)) for value in (0, 1, -1, sympy.S.Half, sympy.oo, -sympy.oo)}
_ARITHMETIC = _get_types("Symbol Dummy Add Mul Pow Indexed")
_CALCULUS = _get_types("Derivative Subs Integral Sum Product Limit Tuple")
_RELATIONS = _get_types("Eq Ne Lt Le Gt Ge")
_CONNECTIVES = _get_types("And Or Not Xor ITE")
_CONDITIONS = _RELATIONS | _CONNECTIVES | _get_types("true false")
_MATRICES = _get_types(
    "MatrixSymbol Identity ZeroMatrix OneMatrix ImmutableDenseMatrix ImmutableSparseMatrix",
    "MatAdd MatMul MatPow Inverse Transpose Adjoint KroneckerProduct HadamardProduct HadamardPower",
    "BlockMatrix BlockDiagMatrix MatrixSlice DiagMatrix DiagonalMatrix DiagonalOf",
)
_MATRIX_FUNCTIONALS = _get_types("Trace Determinant") | {MatrixElement}

MEROMORPHIC_FUNCTIONS = _get_types(
    "exp sin cos tan cot sec csc sinc sinh cosh tanh coth sech csch erf erfc erfi Si Shi",
    "fresnels fresnelc airyai airybi airyaiprime airybiprime",
    "gamma polygamma beta factorial binomial rf ff harmonic catalan",
)
BRANCHED_FUNCTIONS = _get_types(
    "log asin acos atan acot asec acsc asinh acosh atanh acoth acsch LambertW",
    "loggamma lowergamma uppergamma Ei expint li Ci Chi zeta polylog elliptic_k elliptic_e",
    "besselj bessely besseli besselk legendre assoc_legendre chebyshevt chebyshevu gegenbauer",
    "jacobi hermite hermite_prob laguerre assoc_laguerre bernoulli euler",
) | {Root}
REAL_LINEAR_FUNCTIONS = _get_types("re im conjugate Adjoint")  # not holomorphic
NONDIFFERENTIABLE_FUNCTIONS = _get_types(  # no derivative of these is evaluated
    "Piecewise Abs sign Heaviside Min Max arg atan2 floor ceiling frac Mod KroneckerDelta",
    "factorial2 subfactorial fibonacci lucas",  # defined at integers only
    "asech",  # SymPy's derivative has the wrong sign left of −1
)

SCALAR_NODE_TYPES = (
    _NUMBERS
    | _ARITHMETIC
    | _CALCULUS
    | _CONDITIONS
    | MEROMORPHIC_FUNCTIONS
    | BRANCHED_FUNCTIONS
    | NONDIFFERENTIABLE_FUNCTIONS
    | (REAL_LINEAR_FUNCTIONS - _MATRICES)
    | {ExprCondPair}
)
INTEGRAL_NODE_TYPES = SCALAR_NODE_TYPES | {UndefinedFunction}
MATRIX_NODE_TYPES = INTEGRAL_NODE_TYPES | _MATRICES | _MATRIX_FUNCTIONALS | {AppliedPredicate}

# `Statement.from_arguments` rewrites the additional classes before a strategy is selected.
INPUT_NODE_TYPES = MATRIX_NODE_TYPES | _get_types("UnevaluatedExpr Idx SingularityFunction")

_ACCEPTS_MATRIX_OPERANDS = (
    _MATRICES | _MATRIX_FUNCTIONALS | _RELATIONS | {AppliedPredicate}
) - _get_types("ImmutableDenseMatrix ImmutableSparseMatrix")


def get_node_type(node: sympy.Basic) -> type:
    """The exact class of `node`, but `UndefinedFunction` for a call of any `Function("f")`."""
    return UndefinedFunction if type(node).__bases__ == (AppliedUndef,) else type(node)


def get_operands(node: sympy.Basic) -> tuple[sympy.Basic, ...]:
    """The subexpressions on which `node` depends: `args` without names and containers."""
    match node:
        case sympy.MatrixSymbol():
            return node.shape
        case sympy.BlockMatrix():
            return tuple(node.blocks)
        case sympy.MatrixBase():
            return tuple(dict.fromkeys(node.flat()))
        case sympy.Indexed():
            return (*node.indices, *(node.base.shape or ()))
        case AppliedPredicate():
            return tuple(node.arguments)
        case sympy.CRootOf():
            return ()
    return node.args


def iterate_nodes(roots: Iterable[sympy.Basic]) -> Iterator[sympy.Basic]:
    """The nodes in preorder. The operands of a node are read once, after it is yielded."""
    stack, visited = [*roots][::-1], set()
    while stack:
        yield (node := stack.pop())
        if node not in visited:
            visited.add(node)
            stack += get_operands(node)[::-1]


def find_unsupported_node(roots: Iterable[sympy.Basic], node_types: NodeTypes) -> ProofLine | None:
    """A message that names the first node outside `node_types`, or with a mistyped operand."""
    for node in iterate_nodes(roots):
        if (node_type := get_node_type(node)) not in node_types:
            return describe_node(node, "the prover does not support this node type")
        operands = get_operands(node)
        if node_type not in _ACCEPTS_MATRIX_OPERANDS and any(
            isinstance(operand, sympy.MatrixExpr) for operand in operands
        ):
            return describe_node(node, "the prover supports only scalar operands of this node type")
        if node_type in _CONNECTIVES or node_type is ExprCondPair:
            conditions = operands[1:] if node_type is ExprCondPair else operands
            if any(isinstance(condition, sympy.Expr) for condition in conditions):
                return describe_node(node, "a condition must be a relation, not a symbol")
    return None


def describe_node(node: sympy.Basic, problem: str) -> ProofLine:
    """The class of `node`, its formula if that is short and printable, and `problem`."""
    name = type(node).__name__
    try:
        description = format_line(name, " in ", node, ": ", problem)
    except Exception:  # the printer of an unsupported class may raise anything
        return format_line(name, ": ", problem)
    is_short = len(description) - len(problem) <= MAX_PRINTED_CHARACTERS
    return description if is_short else format_line(name, ": ", problem)
