"""Conversion of the results of `wb.shrink` and `wb.deconvolve` to and from their states."""

from workbench.models.column_deconvolution import ColumnDeconvolutions
from workbench.models.deconvolution import Deconvolution
from workbench.models.shrinkage import Shrinkage
from workbench.serialization import schema
from workbench.serialization.spaces import export_wavelet_basis, restore_wavelet_basis
from workbench.solvers.spectral.convolution import Blur


def export_signal_fit(fit: Shrinkage | Deconvolution | ColumnDeconvolutions) -> schema.SignalState:
    if isinstance(fit, ColumnDeconvolutions):
        return {"kind": "column_deconvolutions", "columns": list(map(_export_deconvolution, fit))}
    if isinstance(fit, Deconvolution):
        return _export_deconvolution(fit)
    return {
        "kind": "shrinkage",
        "wavelet": export_wavelet_basis(fit.wavelet, fit.basis),
        "rule": "blup" if fit.rule == "blup" else "blupwave",
        "axis": int(fit.axis),
        "shift_count": len(fit.bases),
        "index": fit.index,
        "fitted": fit.fitted,
        "residuals": fit.residuals,
        "df": fit.df,
        "sigma": fit.sigma,
        "threshold": fit.threshold,
        "variances": fit.variances,
        "factors": fit.factors,
        "lam": fit.lam,
    }


def restore_signal_fit(
    state: schema.SignalState,
) -> Shrinkage | Deconvolution | ColumnDeconvolutions:
    if state["kind"] == "column_deconvolutions":
        return ColumnDeconvolutions(tuple(map(_restore_deconvolution, state["columns"])))
    if state["kind"] == "deconvolution":
        return _restore_deconvolution(state)
    wavelet = state["wavelet"]
    return Shrinkage(
        fitted=state["fitted"],
        residuals=state["residuals"],
        rule=state["rule"],
        wavelet=wavelet["name"],
        axis=state["axis"],
        bases=tuple(restore_wavelet_basis(wavelet, shift) for shift in range(state["shift_count"])),
        df=state["df"],
        sigma=state["sigma"],
        threshold=state["threshold"],
        variances=state["variances"],
        factors=state["factors"],
        lam=state["lam"],
        index=state["index"],
    )


def _export_deconvolution(fit: Deconvolution) -> schema.DeconvolutionState:
    return {
        "kind": "deconvolution",
        "wavelet": export_wavelet_basis(fit.wavelet, fit.basis),
        "y": fit.y,
        "index": fit.index,
        "kernel": fit.blur.kernel,
        "origin": int(fit.blur.origin),
        "boundary": fit.blur.boundary,
        "solver": fit.solver,
        "signal": fit.extended,
        "level_variances": fit.law,
        "candidate_level_variances": list(fit.candidate_laws),
        "is_lam_estimated": fit.is_lam_estimated,
        "smoothness": fit.smoothness,
        "lam": fit.lam,
        "sigma": fit.sigma,
        "df": fit.df,
    }


def _restore_deconvolution(state: schema.DeconvolutionState) -> Deconvolution:
    return Deconvolution(
        y=state["y"],
        extended=state["signal"],
        blur=Blur(state["kernel"], state["origin"], len(state["y"]), state["boundary"]),
        basis=restore_wavelet_basis(state["wavelet"]),
        law=state["level_variances"],
        lam=state["lam"],
        smoothness=state["smoothness"],
        sigma=state["sigma"],
        df=state["df"],
        wavelet=state["wavelet"]["name"],
        solver=state["solver"],
        index=state["index"],
        candidate_laws=tuple(state["candidate_level_variances"]),
        is_lam_estimated=state["is_lam_estimated"],
    )
