"""The variables of a formula, read from a table. Transformations are interpreted, never eval'd."""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass, field
from difflib import get_close_matches
from fractions import Fraction
from typing import cast

import gmpy2
import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from workbench.core.alignment import require_aligned_indexes
from workbench.core.arithmetic import Arithmetic
from workbench.core.errors import InputError
from workbench.core.inputs import Array, parse_numbers, require_all_rows
from workbench.core.missing_codes import MissingValues, resolve_missing_codes
from workbench.core.types import Number
from workbench.design.formula.bases import BASIS_BUILDERS, Basis
from workbench.design.formula.parser import FormulaVariable
from workbench.design.formula.table_columns import (
    TableLike,
    ValueKind,
    conform_column,
    convert_column,
    get_value_kinds,
)

type VariableValues = Array | pd.Categorical
type _Operand = VariableValues | pd.Series | Number | str  # the value of a subexpression

_TOKEN_PATTERN = re.compile(
    r""" "[^"]*" | '[^']*' | `[^`]*` | (?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)? | [\w.]+ """, re.X
)
_OPERATORS: Mapping[type, Callable[..., Array]] = frozendict(
    {
        ast.Add: operator.add,
        ast.Sub: operator.sub,
        ast.Mult: operator.mul,
        ast.Div: operator.truediv,
        ast.Pow: operator.pow,
        ast.USub: operator.neg,
        ast.UAdd: operator.pos,
        ast.Lt: operator.lt,
        ast.LtE: operator.le,
        ast.Gt: operator.gt,
        ast.GtE: operator.ge,
        ast.Eq: operator.eq,
        ast.NotEq: operator.ne,
    }
)
_ELEMENTARY_FUNCTIONS = ("log", "log2", "log10", "log1p", "exp", "sqrt", "sin", "cos", "tan")
_FACTOR_FUNCTIONS = ("factor", "as.factor", "C", "ordered", "as.ordered")
_FUNCTIONS = (*_ELEMENTARY_FUNCTIONS, *BASIS_BUILDERS, "abs", "I", "offset", *_FACTOR_FUNCTIONS)
_BOOLEAN_LITERALS = frozendict(
    {"TRUE": True, "FALSE": False, "T": True, "F": False, "True": True, "False": False}
)


@dataclass
class FittedState:
    """The state learned from the fitted table and applied to every table to predict."""

    bases: dict[str, Basis] = field(default_factory=dict)  # by call
    kinds: dict[str, set[ValueKind]] = field(default_factory=dict)  # by column
    na_values: MissingValues = ()  # None, while the fitted table is read, rejects likely codes


class ModelFrame:
    """A pandas or Polars table, or a dict of columns. Use with the arithmetic active.

    Text, booleans and categoricals are factors, returned as a `pd.Categorical`. Other columns are
    returned as working numbers, with 0 in the rows that `is_missing` then marks.
    """

    def __init__(self, table: TableLike, arithmetic: Arithmetic, state: FittedState) -> None:
        if not hasattr(table, "__len__") or not (
            hasattr(table, "columns") or hasattr(table, "keys")
        ):
            raise InputError(
                f"table must be a pandas or Polars table or a dict of columns, not {type(table)}"
            )
        if isinstance(table, pd.Series):  # one row of a DataFrame
            table = table.to_dict()
        self.table, self.arithmetic, self._state = table, arithmetic, state
        names = table.columns if hasattr(table, "columns") else table
        self.names = list(cast("Iterable[str]", names))
        columns = (table[name] for name in self.names)
        self.row_count = next(
            (len(c) for c in columns if is_list_like(c) and isinstance(c, Sized)), 1
        )
        self._index_reference: dict[str, object] = {}  # the first pandas object, by its name
        self.require_alignment("the table", table)
        self.is_missing = np.zeros(self.row_count, bool)
        self.missing_by_variable: dict[FormulaVariable, Array] = {}
        self._variables: dict[FormulaVariable, VariableValues] = {}
        self._columns: dict[str, tuple[pd.Series, Array]] = {}

    def __getitem__(self, variable: FormulaVariable) -> VariableValues:
        if variable not in self._variables:
            outer_missing, self.is_missing = self.is_missing, np.zeros(self.row_count, bool)
            result = (
                self._evaluate_call(variable.name)
                if variable.is_call
                else self._get_column(variable.name)
            )
            if isinstance(result, pd.Series):
                result = (
                    pd.Categorical(result)
                    if _is_factor(result)
                    else self._convert_to_numbers(result)
                )
            self._variables[variable], self.missing_by_variable[variable] = result, self.is_missing
            self.is_missing = self.is_missing | outer_missing
        return self._variables[variable]

    def require_alignment(self, name: str, values: object) -> None:
        """Raise `InputError` if `values` has another pandas index than the columns read so far."""
        if isinstance(values, pd.Series | pd.DataFrame):
            self._index_reference = self._index_reference or {name: values}
            require_aligned_indexes(self._index_reference | {name: values})

    def copy_read_columns(self) -> dict[str, pd.Series]:
        """Return a copy of each column that has been read, without the table's index."""
        return {name: column.copy() for name, (column, _) in self._columns.items()}

    def read_numeric(self, variable: FormulaVariable) -> Array:
        result = self[variable]
        if isinstance(result, pd.Categorical) and not variable.is_call:  # numbers may be text
            result = self._convert_to_numbers(self._get_column(variable.name))
        if isinstance(result, pd.Categorical) or result.ndim > 1:
            raise InputError(f"{variable.name} must be one column of numbers")
        return result

    def read_factor(self, variable: FormulaVariable) -> pd.Categorical:
        result = self[variable] if variable.is_call else self._get_column(variable.name)
        if result.ndim > 1:
            raise InputError(f"{variable.name} must be one column of labels")
        return pd.Categorical(result)

    def _get_column(self, name: str) -> pd.Series:
        if name not in self._columns:
            column = self._read_column(name)
            self._columns[name] = column, pd.isna(column.array)
        column, is_missing = self._columns[name]
        self.is_missing |= is_missing
        return column

    def _read_column(self, name: str) -> pd.Series:
        if name not in self.names:
            close_matches = get_close_matches(name, list(map(str, self.names)), 1)
            hint = f"; did you mean {close_matches[0]!r}?" if close_matches else ""
            raise InputError(f"the table has no column {name!r}{hint}")
        values = self.table[name]
        column = convert_column(values, name, self.row_count)
        self.require_alignment(f"the column {name!r}", values)
        if name in self._state.kinds:
            return conform_column(column, self._state.kinds[name])
        self._state.kinds[name] = get_value_kinds(column)
        return column

    def _convert_to_numbers(self, column: _Operand) -> Array:
        """Convert a column to working numbers. Scalars and arrays are returned unchanged."""
        if isinstance(column, pd.Categorical):
            column = pd.Series(column, name="a factor")
        if not isinstance(column, pd.Series):
            return cast("Array", column)
        values = parse_numbers(column, str(column.name))
        values = resolve_missing_codes(values, str(column.name), self._state.na_values)
        self.is_missing |= (is_missing := values != values)
        require_all_rows(abs(values) != np.inf, values, f"{column.name} must be finite")
        return self.arithmetic.to_array(np.where(is_missing, 0, values))

    def _evaluate_call(self, text: str) -> VariableValues:
        # Placeholders let Python's parser read names such as yield and Sepal.Length.
        tokens = _TOKEN_PATTERN.findall(text)
        token_indices = iter(range(len(tokens)))
        code = _TOKEN_PATTERN.sub(lambda _: f" w{next(token_indices)} ", text).replace("^", "**")
        try:
            with np.errstate(all="ignore"):
                tree = ast.parse(code.strip(), mode="eval")
                result = cast("VariableValues", self._evaluate_node(tree.body, tokens, text))
        except InputError:
            raise
        except (SyntaxError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
            raise InputError(f"cannot evaluate {text}: {error}") from None
        if isinstance(result, pd.Categorical):
            return result
        if not np.ndim(result):
            raise InputError(f"{text} names no column")
        result[self.is_missing] = self.arithmetic.to_number(0)
        rounded = result.astype(float).reshape(self.row_count, -1).sum(axis=1)
        require_all_rows(np.isfinite(rounded), rounded, f"{text} must be finite")
        return result

    def _evaluate_node(self, node: ast.expr, tokens: list[str], text: str) -> _Operand:
        def evaluate_child(child: ast.expr) -> _Operand:
            return self._evaluate_node(child, tokens, text)

        def get_token(placeholder: str) -> str:
            return tokens[int(placeholder[1:])]

        def evaluate_operand(child: ast.expr) -> object:
            is_integer = isinstance(child, ast.Name) and get_token(child.id).isdecimal()
            return int(get_token(ast.unparse(child))) if is_integer else evaluate_child(child)

        match node:
            case ast.Name(id=placeholder):
                return self._evaluate_token(get_token(placeholder))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._convert_to_numbers(evaluate_child(operand)))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                a = self._convert_to_numbers(evaluate_child(left))
                b = self._convert_to_numbers(evaluate_child(right))
                if (
                    isinstance(op, ast.Pow)
                    and self.arithmetic.is_exact
                    and np.any((b % 1 != 0) | (abs(b) > 99))
                ):
                    raise InputError(
                        f"{text} needs an integer exponent from -99 to 99 in exact arithmetic"
                    )
                return _OPERATORS[type(op)](a, b)
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _OPERATORS:
                return self._compare_values(
                    _OPERATORS[type(op)], *map(evaluate_operand, (left, right))
                )
            case ast.Call(func=ast.Name(id=name), args=[first, *rest], keywords=keywords):
                outer_missing, self.is_missing = self.is_missing, np.zeros(self.row_count, bool)
                argument, key = evaluate_child(first), f"{text} at {node.col_offset}"
                arguments, options = [], {}
                if key not in self._state.bases:  # quantile(x, ...) refers to the fitted table
                    arguments = [self._evaluate_option(option, tokens, text) for option in rest]
                    options = {
                        get_token(cast("str", k.arg)): self._evaluate_option(k.value, tokens, text)
                        for k in keywords
                    }
                result = self._apply_function(get_token(name), argument, arguments, options, key)
                self.is_missing |= outer_missing
                return result
        raise InputError(f"{text} may contain only columns, numbers, arithmetic and functions")

    def _evaluate_option(self, node: ast.expr, tokens: list[str], text: str) -> Array | float:
        """Evaluate a later argument of a function: a scalar, c(...) or quantile(x, ...)."""
        match node:
            case ast.Call(func=ast.Name(id=name), args=items) if tokens[int(name[1:])] == "c":
                return np.hstack([self._evaluate_option(item, tokens, text) for item in items])
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return np.hstack([self._evaluate_option(item, tokens, text) for item in items])
            case ast.Call(func=ast.Name(id=name), args=[column, levels]) if (
                tokens[int(name[1:])] == "quantile"
            ):
                values = self._convert_to_numbers(self._evaluate_node(column, tokens, text))[
                    ~self.is_missing
                ]
                return np.quantile(values, self._evaluate_option(levels, tokens, text))
        value = cast("Array | float", self._evaluate_node(node, tokens, text))
        if np.ndim(value):
            raise TypeError("only the first argument of a function can be a column")
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def _compare_values(
        self, compare: Callable[[object, object], object], left: object, right: object
    ) -> pd.Categorical:
        """Compare text, dates and integers as they are, and anything else as working numbers."""
        operands = [pd.Series(s) if isinstance(s, pd.Categorical) else s for s in (left, right)]
        types = [_infer_type(operand) for operand in operands]
        has_text_literal = any(isinstance(operand, str) for operand in operands)
        # Ordering two columns of text reads them as numbers, which may be written as text.
        is_text_equality = types == ["string"] * 2 and compare in (operator.eq, operator.ne)
        if has_text_literal and {"integer", "floating"} & set(types):
            operands = [
                float(operand) if isinstance(operand, str) else operand for operand in operands
            ]
        elif not (has_text_literal or is_text_equality or types == ["integer"] * 2):
            return pd.Categorical(
                np.asarray(compare(*map(self._convert_to_numbers, operands)), dtype=bool)
            )
        result, is_present = np.zeros(self.row_count, bool), ~self.is_missing
        result[is_present] = compare(
            *(_select_comparable_rows(operand, is_present) for operand in operands)
        )
        return pd.Categorical(result)

    def _evaluate_token(self, token: str) -> _Operand:
        if token[0] in "\"'":
            return token[1:-1]
        if re.match(r"\.?\d", token):
            return self.arithmetic.to_number(Fraction(parse_numbers([token], "the formula")[0]))
        is_column = token in self.names or token in self._state.kinds
        if not is_column and token in _BOOLEAN_LITERALS:
            return _BOOLEAN_LITERALS[token]
        if not is_column and token == "pi" and not self.arithmetic.is_exact:
            return self.arithmetic.to_number(gmpy2.const_pi())
        return self._get_column(token.strip("`"))

    def _apply_function(
        self,
        name: str,
        x: _Operand,
        arguments: list[Array | float],
        options: dict[str, Array | float],
        key: str,
    ) -> _Operand:
        name = name.removeprefix("np.")
        if name not in _FUNCTIONS:
            raise InputError(f"{name} is not among a formula's functions: {', '.join(_FUNCTIONS)}")
        if name in BASIS_BUILDERS:
            if not self.arithmetic.is_float64:
                raise InputError(f"{name} works in float64 only; write it out with I(...)")
            values = self._convert_to_numbers(x)[~self.is_missing]
            if key not in self._state.bases:
                if "Boundary.knots" in options:
                    options["boundary_knots"] = options.pop("Boundary.knots")
                self._state.bases[key] = BASIS_BUILDERS[name](values, *arguments, **options)
            basis_values = self._state.bases[key](values)
            basis_values = basis_values[:, 0] if basis_values.shape[1:] == (1,) else basis_values
            result = np.zeros((self.row_count, *basis_values.shape[1:]))
            result[~self.is_missing] = basis_values
            return result
        if name in _FACTOR_FUNCTIONS and not arguments and options.keys() <= {"ordered"}:
            factor = pd.Categorical(x)
            is_ordered = options.get("ordered", factor.ordered or name.endswith("ordered"))
            return factor.as_ordered() if is_ordered else factor.as_unordered()
        if arguments or options:
            raise InputError(f"{name} takes one argument")
        if name == "I" and isinstance(x, pd.Categorical):
            return x
        x = self._convert_to_numbers(x)
        if name not in _ELEMENTARY_FUNCTIONS:
            return abs(x) if name == "abs" else x
        if self.arithmetic.is_exact:
            raise InputError(f"{name} is not rational: give a number of digits instead")
        if self.arithmetic.is_float64:
            return getattr(np, name)(x)
        return np.frompyfunc(getattr(gmpy2, name), 1, 1)(x)


def _is_factor(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) in ("string", "boolean", "categorical")


def _infer_type(operand: object) -> str:
    """Return pandas' name for the type of a scalar or of a column's values."""
    if isinstance(operand, pd.Series) and isinstance(operand.dtype, pd.CategoricalDtype):
        return "ordered" if operand.cat.ordered else _infer_type(operand.cat.categories)
    return pd.api.types.infer_dtype(operand if is_list_like(operand) else [operand])


def _select_comparable_rows(operand: object, rows: Array) -> object:
    """Return a scalar unchanged, or `rows` of a column in a dtype that pandas can compare."""
    if not isinstance(operand, pd.Series):
        return operand
    column = operand[rows]
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.cat.ordered:
        column = column.astype(object)
    return pd.to_datetime(column) if _infer_type(column) in ("date", "datetime") else column
