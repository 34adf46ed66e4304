"""Conversion of pickles written at commit 9d98b02 to the state of format version 1.

The unpickler imports and calls nothing. Each admitted global, NumPy's and SymPy's too, becomes an
inert `_Record` of its arguments. The names below are those of that commit, and must never follow a
renaming.
"""

import math
import pickle
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace
from typing import BinaryIO, ClassVar, Self

import mpmath
import numpy as np

from workbench.core.errors import InputError
from workbench.core.inputs import Array
from workbench.serialization.expressions import NODE_NAMES, decode_expression

type _State = dict[str, object]

_ADMITTED_GLOBALS = {
    "workbench.errors": "InputError ConvergenceError",
    "workbench.functionals": "Functional Point Integral",
    "workbench.models.dense.kriging": "Kriging",
    "workbench.models.fits.candidates": "Axis _decay",
    "workbench.models.fits.curves": "Curves",
    "workbench.models.fits.data": "Data",
    "workbench.models.fits.estimation": "Likelihood",
    "workbench.models.fits.fit": "Fit",
    "workbench.models.fits.precision": "Ladder",
    "workbench.models.fits.smoothing": "Rule",
    "workbench.models.fits.summary": "Effect",
    "workbench.models.problem": "Problem NotMarkov TooLarge",
    "workbench.models.spaces.derivation": "Setting",
    "workbench.models.spaces.space": "Space",
    "workbench.models.wavelets.prior": "WaveletPrior",
    "workbench.numeric.noise": "AR1",
    "workbench.numeric.optimise": "Minimum",
    "workbench.numeric.wavelets": "Basis _Edge",
    "workbench.symbolic.conditions": "Condition",
    "workbench.symbolic.operators": "Operator Penalty",
    "workbench.symbolic.roots": "Root",
    "__builtin__": "float getattr bytes",
    "builtins": "float getattr bytes",
    "_codecs": "encode",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "functools": "partial",
    "math": "tanh exp",
    "gmpy2.gmpy2": "from_binary",
    "joblib.numpy_pickle": "NumpyArrayWrapper",
    "mpmath.ctx_mp_python": "mpf",
    "numpy": "ndarray dtype",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy._core.numeric": "_frombuffer",
    "pywt._extensions._pywt": "Wavelet",
}
_RATIONAL_CONSTANTS = {"Zero": (0, 1), "One": (1, 1), "NegativeOne": (-1, 1), "Half": (1, 2)}
_SYMPY_NAMES = NODE_NAMES | {
    *_RATIONAL_CONSTANTS,
    "Integer",
    "Rational",
    "Float",
    "Symbol",
    "Dummy",
}
# The order of the fields of the released named tuples.
_TUPLE_FIELDS = {
    "Data": "observations y weights covariates covariate_names dates used scale",
    "Rule": "criterion value sigma",
}


def migrate_pickle(file: BinaryIO) -> _State:
    """Return the state of the pickled space or fit in `file`, which is not yet validated."""
    model = _convert_value(_RestrictedUnpickler(file).load())
    match getattr(model, "type_name", None), model:
        case "Fit" | "Curves", _Fields():
            return _migrate_fit(model)
        case "Space" | "Kriging" | "WaveletPrior", _Fields():
            return _migrate_space(model)
        case None, dict() if model and all(isinstance(fit, _Fields) for fit in model.values()):
            fits = [(_convert_value(label), _migrate_fit(fit)) for label, fit in model.items()]
            return {"kind": "groups", "fits": fits, "skipped": []}
    raise InputError("the pickle holds neither a space nor a result of wb.fit")


class _Record:
    """The arguments and the state with which a pickle would have built an object."""

    name: ClassVar[str]
    is_sympy: ClassVar[bool]
    file: ClassVar[BinaryIO]
    arguments: tuple
    keywords: dict
    state: dict | tuple = ()

    def __new__(cls, *arguments: object, **keywords: object) -> Self:
        record = super().__new__(cls)
        record.arguments, record.keywords = arguments, keywords
        return record

    def __setstate__(self, state: dict | tuple) -> None:
        self.state = state
        if self.name == "NumpyArrayWrapper" and isinstance(state, dict):
            self.arguments = (_read_joblib_array(state, self.file),)

    def __call__(self) -> _Record:
        """Protocols 2 and 3 write `cls(*args, **kwargs)` as a call of a partial of `__new__`."""
        _, (record_type, *arguments), keywords, _ = self.state
        if not (isinstance(record_type, type) and issubclass(record_type, _Record)):
            raise InputError("the pickle calls an object that is not an admitted class")
        return record_type(*arguments, **keywords)


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO) -> None:
        # Without `peek` the unpickler does not read ahead, into the arrays that joblib interleaves.
        super().__init__(SimpleNamespace(read=file.read, readline=file.readline))
        self._file = file

    def find_class(self, module: str, name: str) -> type[_Record]:
        is_sympy = module.startswith("sympy.") and name in _SYMPY_NAMES
        if (module, name) == ("workbench", "restore_model"):
            raise InputError("the pickle is of a release with save_model: open it with pickle.load")
        if not is_sympy and name not in _ADMITTED_GLOBALS.get(module, "").split():
            raise InputError(
                f"the pickle refers to {module:.80}.{name:.80}, which is not admitted: only a space"
                " or a result of wb.fit that holds no Python function can be migrated"
            )
        attributes = {"name": name, "is_sympy": is_sympy or name == "Root", "file": self._file}
        return type("Record", (_Record,), attributes)


class _Fields:
    """The attributes of a released object. Each is converted on access, so caches never are."""

    def __init__(self, record: _Record) -> None:
        self.type_name = record.name
        if names := _TUPLE_FIELDS.get(record.name):
            self._values = dict(zip(names.split(), record.arguments, strict=True))
        else:
            self._values = dict(record.state)

    def __getattr__(self, name: str):  # type: ignore[no-untyped-def]  # noqa: ANN204
        if name not in self._values:
            raise AttributeError(f"the pickled {self.type_name} has no attribute {name}")
        return _convert_value(self._values[name])


def _convert_value(value: object) -> object:
    """Return the number, array, expression or `_Fields` that `value` records."""
    if isinstance(value, list | tuple):
        return type(value)(map(_convert_value, value))
    if isinstance(value, dict):
        return {key: _convert_value(item) for key, item in value.items()}
    if not isinstance(value, _Record):
        return value
    if value.is_sympy:
        return decode_expression(_build_expression_tree(value))
    match value.name, value.arguments, value.state:
        case "encode", (str(text), "latin1"), _:
            return text.encode("latin1")
        case "bytes", (), _:
            return b""
        case "Fraction", (int(numerator), int(denominator)), _:
            return Fraction(numerator, denominator)
        case "Decimal", (str(text),), _:
            return Decimal(text)
        case "mpf", _, (int(sign), str(mantissa), int(exponent), int(bit_count)):
            parts = sign, mpmath.libmp.MPZ(mantissa, 16), exponent, bit_count
            return mpmath.mp.make_mpf(parts)
        case "from_binary", (data,), _:
            return _parse_mpfr(_convert_bytes(data))
        case "scalar", (dtype, data), _:
            return np.frombuffer(_convert_bytes(data), _convert_dtype(dtype))[0]
        case "_reconstruct", _, (1, shape, dtype, is_fortran, list(cells)):
            return np.fromiter(map(_convert_value, cells), object).reshape(shape)
        case "_reconstruct", _, (1, shape, dtype, is_fortran, data):
            return _build_array(data, dtype, shape, "F" if is_fortran else "C")
        case "_frombuffer", (data, dtype, shape, "C" | "F" as order), _:
            return _build_array(data, dtype, shape, order)
        case "NumpyArrayWrapper", (array,), _:
            return _convert_value(array)
    return _Fields(value)


def _convert_bytes(value: object) -> bytes:
    if not isinstance(data := _convert_value(value), bytes | bytearray):
        raise TypeError(f"expected bytes, not {type(data).__name__}")
    return bytes(data)


def _convert_dtype(record: _Record) -> np.dtype:
    dtype = np.dtype(str(record.arguments[0]))
    if dtype.kind not in "biufUO":
        raise InputError(f"the pickle holds an array of type {dtype}, which no model has")
    return dtype.newbyteorder(record.state[1])


def _build_array(data: object, dtype: _Record, shape: tuple[int, ...], order: str) -> Array:
    flat = np.frombuffer(_convert_bytes(data), _convert_dtype(dtype))
    array = flat.reshape(shape, order="F" if order == "F" else "C")
    return array.astype(array.dtype.newbyteorder("="))


def _read_joblib_array(wrapper: dict, file: BinaryIO) -> object:
    """Read the array that follows a NumpyArrayWrapper: a nested pickle, or padding and bytes."""
    dtype, shape = _convert_dtype(wrapper["dtype"]), wrapper["shape"]
    if dtype.hasobject:
        return _RestrictedUnpickler(file).load()
    if wrapper.get("numpy_array_alignment_bytes") is not None:
        file.read(file.read(1)[0])
    data = file.read(math.prod(map(int, shape)) * dtype.itemsize)
    return _build_array(data, wrapper["dtype"], shape, wrapper["order"])


def _parse_mpfr(data: bytes) -> Fraction:
    """Parse `gmpy2.to_binary` of a positive finite mpfr: an 8-byte header, exponent and limbs."""
    if data[0] != 4 or data[1] & 0b111 != 1:
        raise InputError("the pickle holds a gmpy2 number that is not a positive finite mpfr")
    exponent = int.from_bytes(data[8:12], "little") * (-1 if data[1] & 0x20 else 1)
    return int.from_bytes(data[12:], "little") * Fraction(2) ** (exponent - 8 * len(data[12:]))


def _build_expression_tree(record: _Record | tuple) -> object:
    if isinstance(record, tuple):  # the limits of an Integral
        return ["Tuple", *map(_build_expression_tree, record)]
    match record.name, _RATIONAL_CONSTANTS.get(record.name, record.arguments):
        case "Float", ((int(sign), str(digits), int(exponent), _),):
            value = (-1) ** sign * int(digits, 16) * Fraction(2) ** exponent
            rational = ["Rational", hex(value.numerator), hex(value.denominator)]
            return ["Float", rational, record.keywords["precision"]]
        case "Integer", (int(numerator),):
            return ["Rational", hex(numerator), "0x1"]
        case _, (int(numerator), int(denominator)):
            return ["Rational", hex(numerator), hex(denominator)]
        case "Symbol", (name,):
            return ["Symbol", name, record.keywords, None]
        case "Dummy", (name, dummy_index):
            return ["Symbol", name, record.keywords, hex(dummy_index)]
    return [record.name, *map(_build_expression_tree, record.arguments)]


def _convert_to_list(values: tuple | None) -> list | None:
    return None if values is None else list(values)


def _migrate_penalty(penalty: _Fields) -> _State:
    return {
        "kind": "penalty",
        "coefficients": list(penalty.operator.coefficients),
        "solutions": list(penalty.operator.solutions),
        "weight": penalty.weight,
    }


def _migrate_conditions(conditions: str | tuple[_Fields, ...]) -> str | list[_State]:
    if isinstance(conditions, str):
        return conditions
    return [{"points": list(c.points), "integrals": list(c.integrals)} for c in conditions]


def _migrate_space(space: _Fields) -> _State:
    if space.type_name == "Kriging":
        return {
            "kind": "kriging",
            "covariance": space.covariance,
            "null_basis": list(space.null_basis),
            "domain": _convert_to_list(space.domain),
        }
    if space.type_name == "WaveletPrior":
        return {
            "kind": "wavelet_prior",
            "wavelet": {
                "name": space.name,
                "low_pass_filter": list(space.wavelets.taps),
                "size": int(space.wavelets.n),
                "level_count": int(space.wavelets.levels),
            },
            "domain": list(space.domain),
            "smoothness": space.smoothness,
            "variances": space.variances,
        }
    return {
        "kind": "differential_space",
        "penalty": _migrate_penalty(space.setting.penalty),
        "domain": list(space.setting.domain),
        "given_conditions": _migrate_conditions(space.setting.conditions),
        "given_null_basis": _convert_to_list(space.setting.basis),
        "conditions": _migrate_conditions(space.conditions),
        "null_basis": list(space.null_basis),
        "kernel": space.kernel,
    }


def _migrate_term(term: _Fields) -> _State:
    common = {"rows": term.rows, "scale": term.scale}
    if term.type_name == "Point":
        return common | {"kind": "point", "location": term.at, "derivative_order": term.order}
    return common | {
        "kind": "integral",
        "lower": term.lower,
        "upper": term.upper,
        "weight": term.weight,
        "convolution_location": term.at,
        "is_mean": term.mean,
    }


def _migrate_data(data: _Fields) -> _State:
    return {
        "terms": [_migrate_term(term) for term in data.observations.terms],
        "is_scalar": data.observations.scalar,
        "coordinate_kind": "date" if data.dates else None,
        "index": None,
        "y": data.y,
        "weights": data.weights,
        "is_observed": data.used,
        "covariate_matrix": data.covariates,
        "covariates": [
            {"name": name, "coordinate_kind": None, "levels": []} for name in data.covariate_names
        ],
    }


def _migrate_noise(noise: _Fields | Array | None) -> _State | Array | None:
    if not isinstance(noise, _Fields):
        return noise
    rho = Fraction(noise.rho) if isinstance(noise.rho, str | Decimal) else noise.rho
    return {"rho": rho, "is_continuous": bool(noise.continuous)}


def _migrate_estimation(likelihood: _Fields) -> _State:
    return {
        "parameters": list(likelihood.names),
        "rows": None,
        "solver": likelihood.solver,
        "scans": [],
        "notes": likelihood.notes,
    }


def _find_merged_x(data: _Fields, problem: _Fields) -> Array | None:
    """Return the x that was fitted, if values that differ only by rounding were made equal."""
    match data.observations.terms, problem.observations.terms:
        case (given,), (fitted,) if given.type_name == "Point":
            return None if np.array_equal(given.at[problem.rows], fitted.at) else fitted.at
    return None


def _migrate_fit(fit: _Fields) -> _State:
    data = _migrate_data(fit._data)
    if fit.type_name == "Curves" and not fit._together:
        fits = [_migrate_fit(curve) for curve in fit._fits.values()]
        return {"kind": "separate_curves", "data": data, "fits": fits}
    ladder, problem, rule = fit._ladder, fit._ladder.problem, fit._rule
    likelihood = fit._likelihood if fit.type_name == "Fit" else None
    space = problem.space
    return {
        "kind": "fit",
        "data": data,
        "prior": _migrate_space(space) if space else _migrate_penalty(problem.penalty),
        "period": problem.period,
        "noise": _migrate_noise(problem.noise),
        "criterion": {"name": rule.criterion, "value": rule.value, "sigma": rule.sigma},
        "solver": ladder.name,
        "digits": ladder.digits,
        "precision_level": ladder.level,
        "merged_x": _find_merged_x(fit._data, problem),
        "params": problem.params,
        "estimation": likelihood and _migrate_estimation(likelihood),
        "lam": ladder.lam,
        "df": fit.df,
        "sigma": fit.sigma,
        "fitted": fit._fitted,
    }
