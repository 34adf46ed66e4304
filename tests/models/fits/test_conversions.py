from fractions import Fraction

import csaps
import numpy as np
import pytest
import sympy
from scipy.interpolate import make_smoothing_spline

import workbench as wb
from workbench.core.errors import InputError

RNG = np.random.default_rng(0)
X = np.linspace(2, 9, 25) + RNG.uniform(-0.1, 0.1, 25)
Y = np.sin(X) + 0.2 * RNG.normal(size=25)
W = RNG.uniform(0.5, 4, 25)
INTERIOR_X, EXTENDED_X = np.linspace(X[0], X[-1], 40), np.linspace(-3, 15, 61)


def test_lam_and_pieces_match_scipy():
    fit = wb.fit(X, Y, lam=0.01, weights=W)
    peer = make_smoothing_spline(X, Y, W, wb.convert_lam(0.01, X, target="scipy", weights=W))
    for order in range(4):
        at = INTERIOR_X[:-1]
        np.testing.assert_allclose(fit.to_ppoly()(at, order), peer(at, order), atol=1e-9)


def test_lam_from_csaps():
    fit = wb.fit(X, Y, lam=wb.convert_lam(0.8, X, "csaps", weights=W), weights=W)
    peer = csaps.csaps(X, Y, INTERIOR_X, weights=W, smooth=0.8)
    np.testing.assert_allclose(fit.predict(INTERIOR_X), peer, atol=1e-10)


def test_lam_from_r():
    # smooth.spline(x, y, w, lambda = 0.002, all.knots = TRUE) in R 4.2, which takes 1/3 as 0.333
    x, y, w = [1, 2, 2, 4, 7, 8, 11], [1, 3, 2, 5, 4, 7, 6], [1, 2, 1, 3, 0, 2, 4]
    fit = wb.fit(x, y, lam=wb.convert_lam(0.002, x, "R", weights=w), weights=w)
    peer = [1.363837, 2.649657, 4.901284, 6.693028, 6.815655, 6.088008]
    np.testing.assert_allclose(fit.predict([1, 2, 4, 7, 8, 11]), peer, atol=1e-3)


@pytest.mark.parametrize("other", ["scipy", "csaps", "r"])
@pytest.mark.parametrize("lam", [0, 0.3, np.inf])
def test_lam_conversion_round_trips(other, lam):
    converted = wb.convert_lam(lam, X, target=other, weights=W)
    assert wb.convert_lam(converted, X, source=other, weights=W) == pytest.approx(lam)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((1.5, X, "csaps"), "0 to 1"), ((-1, X), "0 or more"), ((1, X, "gss"), "not 'gss'")],
)
def test_invalid_conversion_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        wb.convert_lam(*arguments)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "D"},
        {"penalty": "2*D^3"},
        {"lam": 0},
        {"lam": np.inf},
        {"period": 5},
        {"noise": wb.AR1(0.5)},
        {"covariates": W},
        {"digits": 30},
        {"y": np.where(X < 3, np.nan, Y)},
        {"x": wb.stack(wb.value(X[:15]), wb.derivative(X[15:]))},
        {"x": wb.mean(X, X + 0.5)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_ppoly_matches_interpolation_and_extrapolation(options):
    fit = wb.fit(**{"x": X, "y": Y, "lam": 0.01} | options)
    np.testing.assert_allclose(
        fit.to_ppoly()(EXTENDED_X), fit.predict(EXTENDED_X).astype(float), atol=1e-9
    )


def test_a_short_piece_keeps_its_curvature():
    x = np.append(X, X[10] + 1e-10)
    pieces = wb.fit(x, np.append(Y, 0), lam=0.01).to_ppoly()
    assert pieces(X[10] + 5e-11, 2) == pytest.approx(pieces(X[10] - 1e-9, 2), rel=1e-6)


def test_an_exact_piecewise_solves_the_variational_problem():
    x, y, lam = [0, 1, 3, 4], [1, 3, 2, 5], Fraction(1, 7)
    f = wb.fit(x, y, lam=lam).to_piecewise()
    pieces = [piece for piece, _ in f.args]
    assert not f.atoms(sympy.Float)
    assert pieces[0].diff(wb.x, 2) == pieces[-1].diff(wb.x, 2) == 0
    for knot, value, left, right in zip(x, y, pieces[:-1], pieces[1:], strict=True):
        jumps = [(right - left).diff(wb.x, k).subs(wb.x, knot) for k in range(4)]
        assert jumps == [0, 0, 0, (value - f.subs(wb.x, knot)) / (4 * lam)]


@pytest.mark.parametrize(("options", "error"), [({"period": 5}, 1e-12), ({"digits": 30}, 1e-28)])
def test_a_rounded_piecewise_keeps_its_digits(options, error):
    fit = wb.fit(X[:8], Y[:8], lam=0.01, **options)
    for at in (-6, 3, 12):
        assert abs(fit.to_piecewise().subs(wb.x, at) - sympy.Float(fit.predict(at), 40)) < error


def test_non_polynomial_penalties_are_rejected():
    with pytest.raises(InputError, match=r"D\^m"):
        wb.fit(X, Y, "D^2 + 1", lam=1).to_ppoly()
