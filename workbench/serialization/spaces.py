"""Conversion of penalties and spaces to and from their states."""

from functools import lru_cache

import sympy

from workbench.serialization import schema
from workbench.symbolic.operators import Operator, Penalty
lazy from workbench.kernels.kriging import Kriging
lazy from workbench.kernels.wavelet_prior import WaveletPrior
lazy from workbench.numeric import wavelet_transform as wavelets
lazy from workbench.spaces.derivation import SpaceSpecification
lazy from workbench.spaces.space import Space
lazy from workbench.symbolic.conditions import Condition

type Expressions = tuple[sympy.Expr, ...]


def export_penalty(penalty: Penalty) -> schema.PenaltyState:
    return {
        "kind": "penalty",
        "coefficients": list(penalty.operator.coefficients),
        "solutions": list(penalty.operator.solutions),
        "weight": penalty.weight,
    }


def restore_penalty(state: schema.PenaltyState) -> Penalty:
    return _build_penalty(tuple(state["coefficients"]), tuple(state["solutions"]), state["weight"])


def export_space(space: Space | Kriging | WaveletPrior) -> schema.SpaceState:
    if isinstance(space, Space):
        return export_differential_space(space)
    if isinstance(space, Kriging):
        return {
            "kind": "kriging",
            "covariance": space.covariance,
            "null_basis": list(space.null_basis),
            "domain": None if space.domain is None else list(space.domain),
        }
    if not isinstance(space, WaveletPrior):  # a user's class: it is pickled, but never saved
        return {"kind": f"instance of {type(space).__name__}", "instance": space}
    return {
        "kind": "wavelet_prior",
        "wavelet": export_wavelet_basis(space.name, space.wavelets),
        "domain": list(space.domain),
        "smoothness": space.smoothness,
        "variances": space.variances,
    }


def restore_space(state: schema.SpaceState) -> Space | Kriging | WaveletPrior:
    if "instance" in state:
        return state["instance"]  # type: ignore[typeddict-item]
    if state["kind"] == "differential_space":
        return _restore_differential_space(state)
    if state["kind"] == "kriging":
        domain = None if state["domain"] is None else tuple(state["domain"])
        return Kriging(state["covariance"], tuple(state["null_basis"]), domain)
    (start, end), wavelet = state["domain"], state["wavelet"]
    basis, variances = restore_wavelet_basis(wavelet), state["variances"]
    if variances is not None:
        variances = variances.copy()
        variances.flags.writeable = False
    return WaveletPrior(wavelet["name"], basis, (start, end), state["smoothness"], variances)


def export_differential_space(space: Space) -> schema.DifferentialSpaceState:
    given, basis = space.specification.conditions, space.specification.basis
    return {
        "kind": "differential_space",
        "penalty": export_penalty(space.penalty),
        "domain": list(space.domain),
        "given_conditions": given if isinstance(given, str) else _export_conditions(given),  # type: ignore[typeddict-item]
        "given_null_basis": None if basis is None else list(basis),
        "conditions": _export_conditions(space.conditions),
        "null_basis": list(space.null_basis),
        "kernel": space.kernel,
    }


def export_wavelet_basis(name: str, basis: wavelets.WaveletBasis) -> schema.WaveletBasisState:
    return {
        "name": name,
        "low_pass_filter": list(basis.taps),
        "size": int(basis.n),
        "level_count": int(basis.levels),
    }


def restore_wavelet_basis(state: schema.WaveletBasisState, shift: int = 0) -> wavelets.WaveletBasis:
    taps = tuple(state["low_pass_filter"])
    return wavelets.get_wavelet_basis(taps, state["size"], state["level_count"], shift)


def _restore_differential_space(state: schema.DifferentialSpaceState) -> Space:
    given, basis = state["given_conditions"], state["given_null_basis"]
    setting = _build_setting(
        restore_penalty(state["penalty"]),
        tuple(state["penalty"]["solutions"]),
        tuple(state["domain"]),
        given if isinstance(given, str) else _restore_conditions(given),
        None if basis is None else tuple(basis),
    )
    conditions = _restore_conditions(state["conditions"])
    return Space(setting, conditions, tuple(state["null_basis"]), state["kernel"])


def _export_conditions(conditions: tuple[Condition, ...]) -> list[schema.ConditionState]:
    return [{"points": list(c.points), "integrals": list(c.integrals)} for c in conditions]


def _restore_conditions(states: list[schema.ConditionState]) -> tuple[Condition, ...]:
    return tuple(Condition(tuple(c["points"]), tuple(c["integrals"])) for c in states)


# The constructors validate their arguments symbolically, which takes longer than a small fit.
@lru_cache(maxsize=64)
def _build_penalty(
    coefficients: Expressions, solutions: Expressions, weight: sympy.Expr
) -> Penalty:
    return Penalty(Operator(coefficients, solutions), weight)


@lru_cache(maxsize=64)
def _build_setting(
    penalty: Penalty,
    solutions: Expressions,  # only part of the cache key: equality of penalties ignores them
    domain: Expressions,
    conditions: str | tuple[Condition, ...],
    basis: Expressions | None,
) -> SpaceSpecification:
    start, end = domain
    return SpaceSpecification(penalty, (start, end), conditions, basis)
