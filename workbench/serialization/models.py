"""Dispatch between a model of any kind and its state."""

from workbench.core.errors import InputError
from workbench.serialization.schema import FORMAT_VERSION, ModelState, require_supported_version
lazy from workbench.kernels.kriging import Kriging
lazy from workbench.kernels.wavelet_prior import WaveletPrior
lazy from workbench.models.column_deconvolution import ColumnDeconvolutions
lazy from workbench.models.deconvolution import Deconvolution
lazy from workbench.models.parallel import GroupFits
lazy from workbench.models.shrinkage import Shrinkage
lazy from workbench.results.anova_fit import AnovaFit
lazy from workbench.results.curves import Curves
lazy from workbench.results.mixed_fit import MixedFit
lazy from workbench.results.spline_fit import Fit
lazy from workbench.serialization.anova_fits import export_anova, restore_anova
lazy from workbench.serialization.mixed_fits import export_mixed, restore_mixed
lazy from workbench.serialization.signal_fits import export_signal_fit, restore_signal_fit
lazy from workbench.serialization.spaces import export_space, restore_space
lazy from workbench.serialization.spline_fits import (
    export_fit,
    export_groups,
    restore_fit,
    restore_groups,
)
lazy from workbench.spaces.space import Space

type SignalFit = Shrinkage | Deconvolution | ColumnDeconvolutions
type Model = Space | Kriging | WaveletPrior | Fit | Curves | GroupFits | MixedFit | SignalFit


def export_model(model: Model) -> ModelState:
    """Return the state of `model`, which shares its arrays."""
    match model:
        case Fit() | Curves():
            return export_fit(model)
        case GroupFits():
            return export_groups(model)
        case Space() | Kriging() | WaveletPrior():
            return export_space(model)
        case Shrinkage() | Deconvolution() | ColumnDeconvolutions():
            return export_signal_fit(model)
        case AnovaFit():
            return export_anova(model)
        case MixedFit():
            return export_mixed(model)
    raise InputError(f"model must be a space or a fit, not {type(model).__name__}")


def restore_model(version: int, state: ModelState) -> Model:
    """Rebuild a space or a fit from its state. Pickles of models call this function.

    Parameters
    ----------
    version : int
        The format version of `state`.
    state : dict
        The fields that docs/saving.md lists. They are trusted: use `load_model` for a file.

    Returns
    -------
    Model
        The space or the fit, at the stored estimates.

    Raises
    ------
    InputError
        If `version` is newer than this release.
    """
    require_supported_version(version)
    match state["kind"]:
        case "fit" | "separate_curves":
            return restore_fit(state)
        case "groups":
            return restore_groups(state)
        case "mixed":
            return restore_mixed(state)
        case "anova":
            return restore_anova(state)
        case "differential_space" | "kriging" | "wavelet_prior":
            return restore_space(state)
        case _:
            return restore_signal_fit(state)


restore_model.__module__ = "workbench"  # the path that pickles record


def reduce_model(model: Model) -> tuple[object, ...]:
    return restore_model, (FORMAT_VERSION, export_model(model))
