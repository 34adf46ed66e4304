"""Splines, reproducing kernels and mixed models: derived, proved and fitted."""

lazy from workbench.core.errors import WorkbenchError
lazy from workbench.core.functionals import convolution, derivative, integral, mean, stack, value
lazy from workbench.core.noise import AR1
lazy from workbench.kernels.kriging import kriging
lazy from workbench.kernels.wavelet_prior import wavelet
lazy from workbench.models.anova_model import anova
lazy from workbench.models.conversions import convert_lam
lazy from workbench.models.deconvolution import deconvolve
lazy from workbench.models.mixed_model import mixed
lazy from workbench.models.parallel import fit_groups, simulate
lazy from workbench.models.shrinkage import shrink
lazy from workbench.models.spline import fit
lazy from workbench.proofs.claims import claim
lazy from workbench.proofs.evidence import agree, monte_carlo
lazy from workbench.proofs.verdict import Verdict
lazy from workbench.proofs.verify import verify
lazy from workbench.serialization.files import load_model, save_model
lazy from workbench.serialization.models import restore_model
lazy from workbench.spaces.adjoints import adjoint
lazy from workbench.spaces.annihilator import annihilator
lazy from workbench.spaces.inner_products import L2, Vectors
lazy from workbench.spaces.normal_equations import normal_equations
lazy from workbench.spaces.space import Space, check_kernel, derive, spline
lazy from workbench.symbolic.operators import D
lazy from workbench.symbolic.symbols import s, t, x

__all__ = [
    "AR1",
    "L2",
    "D",
    "Space",
    "Vectors",
    "Verdict",
    "WorkbenchError",
    "adjoint",
    "agree",
    "annihilator",
    "anova",
    "check_kernel",
    "claim",
    "convert_lam",
    "convolution",
    "deconvolve",
    "derivative",
    "derive",
    "fit",
    "fit_groups",
    "integral",
    "kriging",
    "load_model",
    "mean",
    "mixed",
    "monte_carlo",
    "normal_equations",
    "restore_model",
    "s",
    "save_model",
    "shrink",
    "simulate",
    "spline",
    "stack",
    "t",
    "value",
    "verify",
    "wavelet",
    "x",
]
