"""Write the pickles in this directory, and the outputs that the released code gives for them.

Run it with a checkout of commit 9d98b02 first on PYTHONPATH.
"""

import json
import pickle
import runpy
from pathlib import Path

import joblib

import workbench as wb

DIRECTORY = Path(__file__).parent
ALL_FORMAT_CASES = ("digits", "exact", "given_params", "wavelet_prior")

assert not hasattr(wb, "save_model"), "workbench is not the released version"
cases = runpy.run_path(str(DIRECTORY.parents[1] / "serialization" / "model_cases.py"))
expected = {}
for index, (name, build_model) in enumerate(cases["RELEASED_CASES"].items()):
    model = build_model()
    expected[name] = cases["compute_outputs"](model)
    for protocol in range(2, 6) if name in ALL_FORMAT_CASES else [2 + index % 4]:
        (DIRECTORY / f"{name}.{protocol}.pickle").write_bytes(pickle.dumps(model, protocol))
    if name in (*ALL_FORMAT_CASES, "curves"):
        joblib.dump(model, DIRECTORY / f"{name}.joblib")
(DIRECTORY / "expected.json").write_text(json.dumps(expected) + "\n")
