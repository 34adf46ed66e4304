"""Write a file of the current format version for each case that has none, with its outputs.

Existing files are never rewritten: later releases are tested against them.
"""

import json
import runpy
from pathlib import Path

import workbench as wb
from workbench.serialization.schema import FORMAT_VERSION

DIRECTORY = Path(__file__).parent

cases = runpy.run_path(str(DIRECTORY.parents[1] / "serialization" / "model_cases.py"))
expected_path = DIRECTORY / "expected.json"
expected = json.loads(expected_path.read_text()) if expected_path.exists() else {}
for name, build_model in cases["CASES"].items():
    path = DIRECTORY / f"{name}.v{FORMAT_VERSION}.zip"
    if not path.exists():
        model = build_model()
        wb.save_model(model, path)
        expected[path.name] = cases["compute_outputs"](model)
expected_path.write_text(json.dumps(expected) + "\n")
