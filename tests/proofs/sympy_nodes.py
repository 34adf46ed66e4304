"""An instance of every SymPy expression class that accepts one of a list of argument templates."""

import importlib
import pkgutil
import sys
import warnings
from contextlib import suppress
from functools import partial

import sympy
from sympy import Eq, Identity, ImmutableMatrix, Lambda, MatrixSymbol, Rational, stats
from sympy.combinatorics import Permutation
from sympy.logic.boolalg import Boolean

EXCLUDED_PACKAGES = {
    "tests",
    "benchmarks",
    "conftest",
    "testing",
    "plotting",
    "parsing",
    "printing",
    "this",
}

j, r = sympy.symbols("j r", real=True)  # the variables that a node may bind
B = MatrixSymbol("B", 2, 2)
V = MatrixSymbol("V", 2, 1)
Z = stats.Normal("Z", 0, 1)
DIE = stats.Die("D", 6)
THIRD = Rational(1, 3)

# Arguments that depend on a scalar u. A class takes the first that it accepts.
TEMPLATES = [
    lambda u: (u,),
    lambda u: (u, j),
    lambda u: (j, u),
    lambda u: (u, j, r),
    lambda u: (j, r, THIRD, u),
    lambda u: (j, r, THIRD, u, u + 1),
    lambda u: (u * j, (j, 1, 2)),
    lambda u: (u * j + 1, j, 2),
    lambda u: (u * sympy.exp(-j), j, r),
    lambda u: (u * sympy.exp(-j), j, r, 0),
    lambda u: (u * B + Identity(2),),
    lambda u: (u * V,),
    lambda u: (u * B, B.T),
    lambda u: (u * B, 2),
    lambda u: (u * B, 0, 1),
    lambda u: (u * B, (0, 1), (0, 1)),
    lambda u: ([[u, 1], [j, 2]],),
    lambda u: ([[u * B, B], [B.T, B]],),
    lambda u: (Lambda(j, j * u), B),
    lambda u: (2, 2, Lambda((j, r), j + r * u)),
    lambda u: ((u, j > 0), (1, True)),
    lambda u: (u > Rational(5, 2),),
    lambda u: (u > Rational(5, 2), j > 0),
    lambda u: (u > Rational(5, 2), j > 0, r > 0),
    lambda u: (u, sympy.Interval(0, Rational(5, 2))),
    lambda u: ([1], [2], u),
    lambda u: ([[1], []], [[2], []], u),
    lambda u: (j**2 + j + 5, Lambda(j, u / (j + 7))),
    lambda u: (ImmutableMatrix([u, 1]),),
    lambda u: (j**3 + j + 1, 0),
    lambda u: (),
    lambda u: ("q",),
    lambda u: ("q", 2, 2),
    lambda u: (2,),
    lambda u: (2, 2),
    lambda u: (2, 3),
]
RANDOM_TEMPLATES = [
    lambda u: (Z**2 * u,),
    lambda u: (Z * u, Z),
    lambda u: (Z * u, 2),
    lambda u: (Eq(DIE, u),),
    lambda u: (Z * u * V,),
    lambda u: (Z * u * V, Z * V),
    lambda u: (sympy.Symbol("Z"), Z.pspace),
]
# For the classes that accept no template, or accept one with meaningless arguments.
SPECIFIC_TEMPLATES = {
    sympy.Derivative: lambda u: (u * j**2, j),
    sympy.Integral: lambda u: (u * j, (j, 1, 2)),
    sympy.MatrixSymbol: lambda u: ("Q", 2, 2),
    sympy.DotProduct: lambda u: (ImmutableMatrix([u, 1]), ImmutableMatrix([j, 2])),
    sympy.MatrixPermute: lambda u: (u * B, Permutation(1, 0)),
    sympy.PermutationMatrix: lambda u: (Permutation(1, 0),),
    sympy.RootSum: lambda u: (j**5 + j + 3, Lambda(j, sympy.exp(u * j))),
    sympy.appellf1: lambda u: (1, 2, 3, 4, 1 / u, THIRD),
    sympy.Indexed: lambda u: (sympy.IndexedBase("Y"), u),
    sympy.SingularityFunction: lambda u: (u, j, 2),
    sympy.Subs: lambda u: (u * j + 1, j, 2),
    sympy.Limit: lambda u: (u * j + 1, j, 0),
}


def list_expression_classes():
    """Every subclass of Basic in SymPy whose instances are expressions or conditions."""
    _import_package(sympy)
    classes, stack = set(), [sympy.Basic]
    while stack:
        subclasses = set(type.__subclasses__(stack.pop())) - classes
        classes |= subclasses
        stack += subclasses
    expression_classes = (
        cls
        for cls in classes
        if issubclass(cls, sympy.Expr | Boolean)
        and getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
        and cls.__module__.startswith("sympy.")
    )
    return sorted(expression_classes, key=lambda cls: (cls.__module__, cls.__name__))


def _import_package(package):
    for module in pkgutil.iter_modules(package.__path__):
        if module.name not in EXCLUDED_PACKAGES and not module.name.startswith("_"):
            with suppress(ImportError), warnings.catch_warnings(action="ignore"):
                imported = importlib.import_module(f"{package.__name__}.{module.name}")
                if module.ispkg:
                    _import_package(imported)


def iterate_builders(cls, argument):
    """Functions of a scalar that give an instance of exactly `cls` when called on `argument`."""
    templates = [SPECIFIC_TEMPLATES[cls]] if cls in SPECIFIC_TEMPLATES else TEMPLATES
    if cls.__module__.startswith("sympy.stats"):
        templates = RANDOM_TEMPLATES + templates
    if issubclass(cls, sympy.MatrixExpr | sympy.Trace | sympy.Determinant):
        templates = sorted(templates, key=lambda t: not _has_matrix(t(argument)))
    for template in templates:
        builder = partial(_build_node, cls, template)
        with suppress(Exception):  # constructors reject arguments with any exception
            if type(node := builder(argument)) is cls and node == builder(argument):
                yield builder


def _has_matrix(arguments):
    return any(isinstance(a, sympy.MatrixExpr | list) for a in arguments)


def _build_node(cls, template, argument):
    return cls(*template(argument))
