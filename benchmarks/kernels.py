"""Deriving and proving a kernel, against plain SymPy only deriving it. Caches are cleared."""

import sympy
from harness import Comparison, measure_time
from sympy.core.cache import clear_cache

import workbench as wb
from workbench.core.timeout import run_with_timeout
from workbench.spaces import space as spaces
from workbench.symbolic import operators

PEER_TIMEOUT_SECONDS = 30
PENALTIES = [
    "D^3",
    "D^6",
    "D^2*(D + g)",
    "(D - 1)*(D - 2)*(D + 3)",
    "D*(D^2 + w^2)",
    "D^2*(D^2 + w^2)",
    "D^4 - w^4",
    "D*(D^2 + w^2)*(D^2 + 4*w^2)",
    "(D^2 + w^2)^3",
    "D^2*(D^2 + w^2)*(D^2 + 4*w^2)",
]
POINT = {"s": 0.4, "t": 0.9, "w": 3, "g": 2}


def derive_and_verify(penalty):
    clear_cache()
    operators._parse_penalty.cache_clear()
    spaces._derive_space.cache_clear()
    space = wb.derive(penalty)
    assert space.verify()
    return space


def derive_with_sympy(operator):
    """Derive the kernel by dsolve, expand, integrate and simplify, with all symbols positive."""
    clear_cache()
    s, t, u, x = sympy.symbols("s t u x", positive=True)
    f, order = sympy.Function("f")(x), operator.order
    symbols = sympy.Tuple(*operator.coefficients).free_symbols
    positive = {v: sympy.Symbol(v.name, positive=True) for v in symbols}
    equation = sum(c.xreplace(positive) * f.diff(x, k) for k, c in enumerate(operator.coefficients))
    initial_conditions = {f.diff(x, k).subs(x, 0): int(k == order - 1) for k in range(order)}
    green = sympy.dsolve(equation, f, ics=initial_conditions).rhs
    product = sympy.expand(green.subs(x, s - u) * green.subs(x, t - u))
    return sympy.simplify(sympy.integrate(product, (u, 0, s)))


def compute_kernel_error(kernel, exact):
    """Return the float64 relative error of `kernel` at POINT, to check that the kernels agree."""
    symbols = list(kernel.free_symbols)
    return abs(sympy.lambdify(symbols, kernel)(*(POINT[v.name] for v in symbols)) / exact - 1)


def compare_derivation(penalty):
    seconds, space = measure_time(lambda: derive_and_verify(penalty))
    params = {name: POINT[name] for name in space.parameters}
    exact = float(space.gram(POINT["s"], POINT["t"], params, digits=30)[0, 0])
    peer_seconds, kernel = measure_time(
        lambda: run_with_timeout(PEER_TIMEOUT_SECONDS, lambda: derive_with_sympy(space.operator)),
        3,
        3,
    )
    return Comparison(
        f"derive and prove {penalty}",
        seconds,
        "SymPy, deriving only",
        peer_seconds,
        target=5,
        error=compute_kernel_error(space.kernel, exact),
        peer_error=None if kernel is None else compute_kernel_error(kernel, exact),
        note=f"SymPy was stopped after {PEER_TIMEOUT_SECONDS} s" if kernel is None else "",
    )


def run_benchmarks():
    yield from map(compare_derivation, PENALTIES)
