"""Rows that predict a partial derivative of an ANOVA model's mean, from differentiated kernels."""

from collections.abc import Mapping
from copy import copy
from numbers import Integral

from workbench.core.errors import InputError
from workbench.design.formula.interval_features import IntervalFeatures
from workbench.design.formula.marginals import LinearPart, MarginalPart, SplinePart
from workbench.design.formula.model import DerivativeOrder, PredictionRows
from workbench.design.formula.parser import FormulaVariable
from workbench.design.formula.subspace import Subspace
from workbench.design.formula.table_columns import TableLike
from workbench.design.formula.tensor import TensorModel, TensorProduct
from workbench.numeric.low_rank import CholeskyFeatures, LowRankFactorization


def parse_derivative(tensor: TensorProduct, deriv: DerivativeOrder) -> tuple[int, int]:
    """Return the index of the variable among the marginals, and the order of the derivative."""
    numeric = {m.name: j for j, m in enumerate(tensor.marginals) if not m.levels}
    if not isinstance(deriv, Mapping):
        deriv = {
            name: deriv
            for name, j in numeric.items()
            if isinstance(tensor.marginals[j].parts[-1], SplinePart)
        }
    if len(deriv) != 1 or not deriv.keys() <= numeric.keys():
        raise InputError(
            f"deriv must be a dict with one key among {list(numeric)},"
            " or an integer if the model has exactly one smooth variable"
        )
    ((name, order),) = deriv.items()
    if not isinstance(order, Integral) or order < 0:
        raise InputError(f"deriv must be a non-negative integer, not {order!r}")
    part = tensor.marginals[numeric[name]].parts[-1]
    if isinstance(part, SplinePart) and order >= part.order:
        raise InputError(
            f"deriv must be below {part.order}, the order of the penalty of {name}, not {order}"
        )
    return numeric[name], int(order)


def read_derivative_rows(
    model: TensorModel, table: TableLike | None, has_random_effects: bool, index: int, order: int
) -> PredictionRows:
    """Return the rows of the derivative of `order` > 0 with respect to the marginal at `index`."""
    tensor = model.columns
    _require_no_other_dependence(model, tensor.marginals[index].variable, has_random_effects)
    terms = [term for term, indices in tensor.terms.items() if index in indices]
    if table is None:
        points, is_known = tensor.points, model.is_predictable
    else:
        frame = model.build_frame(table)
        points, is_known = tensor.read_points(frame, terms), ~frame.is_missing
    model = copy(model)
    model.columns = copy(tensor)
    model.columns.fixed, model.columns.smooths = (
        [_differentiate_subspace(subspace, index, order) for subspace in subspaces]
        for subspaces in (tensor.fixed, tensor.smooths)
    )
    model.features = list(map(_replace_kernel, model.features, model.columns.smooths, strict=True))
    return model.expand_points(points, terms)._replace(is_known=is_known)


def _require_no_other_dependence(
    model: TensorModel, variable: FormulaVariable, has_random_effects: bool
) -> None:
    """Raise `InputError` if the mean depends on the columns of `variable` outside its marginal."""

    def find_columns(variable: FormulaVariable) -> set[str]:
        frame = model.build_frame(model.input_columns)
        frame[variable]
        return set(frame.copy_read_columns())

    columns, formula = find_columns(variable), model.formula
    others = [m.variable for m in model.columns.marginals if m.variable != variable]
    for other in *others, *formula.offsets:
        if columns & find_columns(other):
            raise InputError(
                f"deriv cannot vary {variable.name} alone, as the variable or offset {other.name}"
                " depends on the same column"
            )
    for random_term in formula.random_terms if has_random_effects else ():
        if any(columns & find_columns(v) for term in random_term.terms for v in term):
            raise InputError(
                f"deriv does not differentiate the random effects of {random_term.group},"
                f" which depend on {variable.name}: pass random=False"
            )


def _differentiate_subspace(subspace: Subspace, index: int, order: int) -> Subspace:
    parts = [
        _differentiate_part(part, order) if j == index else part
        for j, part in zip(subspace.variable_indices, subspace.parts, strict=True)
    ]
    return Subspace(subspace.term, subspace.variable_indices, parts)


def _differentiate_part(part: MarginalPart, order: int) -> MarginalPart:
    assert isinstance(part, LinearPart | SplinePart)
    part = copy(part)
    part.deriv = order
    return part


def _replace_kernel(features: LowRankFactorization, subspace: Subspace) -> LowRankFactorization:
    """Return a copy of `features` that evaluates the kernel of `subspace` on the same basis."""
    features = copy(features)
    if isinstance(features, IntervalFeatures):
        features.set_parts(subspace)
    else:
        assert isinstance(features, CholeskyFeatures)
        features.kernel = subspace
    return features
