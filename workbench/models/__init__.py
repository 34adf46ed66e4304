"""The front ends: `fit`, `mixed`, `anova`, `shrink` and `deconvolve`."""
