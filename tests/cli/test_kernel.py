import json
import runpy

import pytest
from click.testing import CliRunner

from workbench.cli.main import main


def run_kernel(*arguments):
    return CliRunner().invoke(main, ["kernel", *map(str, arguments)])


def test_the_kernel_and_its_verdict_are_printed():
    result = run_kernel("D^2", "--domain", "-1", "1", "--conditions", "f(-1) = 0, f'(-1) = 0")
    assert "(s + 1)**2*(-s + 3*t + 2)/6" in result.output
    assert "proved" in result.output


def test_json_output():
    record = json.loads(run_kernel("D^2 + w^2", "--json", "--format", "c").output)
    assert (record["status"], record["degenerate"]) == ("proved", ["w = 0"])
    assert record["null_basis"] == ["cos(w*x)", "sin(w*x)"]
    assert "double kernel(double s, double t, double p0_w)" in record["c"]


@pytest.mark.parametrize(
    ("language", "expected"),
    [("latex", r"K(s, t) &= \log{\left(s \right)}"), ("r", "kernel_gss <-")],
)
def test_export_formats(language, expected):
    assert (
        expected in run_kernel("D", "--domain", 1, 2, "--weight", "x", "--format", language).output
    )


def test_output_format_is_inferred_from_suffix(tmp_path):
    code_path, plot_path = tmp_path / "kernel.py", tmp_path / "kernel.png"
    assert (
        run_kernel("D^2 + w^2", "--param", "w=0", "--out", code_path, "--plot", plot_path).exit_code
        == 0
    )
    assert runpy.run_path(str(code_path))["kernel"](1, 1) == pytest.approx(1 / 3, rel=1e-14)
    assert plot_path.read_bytes().startswith(b"\x89PNG")


def test_plot_requires_parameter_values(tmp_path):
    assert "w with --param" in run_kernel("D + w", "--plot", tmp_path / "kernel.png").output


def test_failure_preserves_existing_output(tmp_path):
    (output_path := tmp_path / "kernel.txt").write_text("before")
    result = run_kernel("D^2", "--out", output_path, "--plot", tmp_path / "kernel.doc")
    assert result.exit_code == 1
    assert "cannot write kernel.doc" in result.output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


def test_one_path_cannot_hold_both_outputs(tmp_path):
    path = tmp_path / "kernel.png"
    result = run_kernel("D", "--out", path, "--plot", path)
    assert "it is the input or another output" in result.output
    assert not path.exists()
