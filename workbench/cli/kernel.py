"""`workbench kernel`: derive a penalty's kernel, prove it, and print or export it."""

from pathlib import Path

import click

from workbench.cli.options import parse_assignments
lazy from workbench.io.output import format_json, stage_outputs
lazy from workbench.plots.axes import create_headless_axes, save_plot
lazy from workbench.plots.curves import plot_kernel
lazy from workbench.proofs.verdict import Verdict
lazy from workbench.spaces.space import Space, derive

FORMATS = ("text", "latex", "python", "r", "c")
_FORMAT_BY_SUFFIX = frozendict({".tex": "latex", ".py": "python", ".r": "r", ".c": "c"})
_OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("kernel")
@click.argument("penalty")
@click.option("--domain", nargs=2, default=("0", "1"), metavar="A B", help="[default: 0 1]")
@click.option(
    "--conditions",
    default="initial",
    metavar="C",
    help='initial (the default), bernoulli, periodic, or a list: "f(0), f\'(1), integral(0, 1)".',
)
@click.option("--weight", metavar="FORMULA", help="The p(x) of the penalty ∫ p·(Lf)².")
@click.option("--null-basis", metavar="LIST", help='The solutions of Lf = 0, as in "1, log(x)".')
@click.option(
    "--param",
    "params",
    multiple=True,
    callback=parse_assignments,
    metavar="NAME=VALUE",
    help="As in w=2*pi/7.",
)
@click.option(
    "--format",
    "language",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="[default: from the suffix of --out, or text]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the space and its verdict as JSON.")
@click.option("--out", type=_OUTPUT_FILE, help="Write the kernel to this file.")
@click.option("--plot", type=_OUTPUT_FILE, help="Save a plot of the kernel's sections.")
def run_kernel(
    penalty: str,
    domain: tuple[str, str],
    conditions: str,
    weight: str | None,
    null_basis: str | None,
    params: dict[str, str],
    language: str | None,
    as_json: bool,
    out: Path | None,
    plot: Path | None,
) -> None:
    """Derive and prove the reproducing kernel of PENALTY, such as "D^2*(D^2 + w^2)"."""
    basis = None if null_basis is None else null_basis.split(",")
    space = derive(penalty, domain, conditions, weight, basis).at(params)
    if plot and space.parameters:
        raise click.UsageError(
            f"to plot, give a value to {', '.join(space.parameters)} with --param"
        )
    verdict = space.verify()
    language = language or _FORMAT_BY_SUFFIX.get(out.suffix.lower() if out else "", "text")
    if language == "text":
        text = f"{space}\n\n{verdict}\n"
    else:
        text = f"\\[\n{space.latex()}\n\\]\n" if language == "latex" else space.export(language)
    with stage_outputs("-", plot, out) as (plot_path, out_path):
        if plot_path:
            save_plot(plot_kernel(space, ax=create_headless_axes()), plot_path)
        if out_path:
            out_path.write_text(text, encoding="utf-8")
    if as_json:
        click.echo(
            format_json(
                _build_record(space, verdict) | ({language: text} if language != "text" else {})
            )
        )
    elif out:
        click.echo(f"{verdict.status}: wrote {out}")
    else:
        click.echo(text, nl=False)
        if not verdict and language != "text":
            click.echo(verdict, err=True)


def _build_record(space: Space, verdict: Verdict) -> dict[str, object]:
    return {
        "penalty": str(space.operator),
        "weight": str(space.penalty.weight),
        "domain": [str(end) for end in space.domain],
        "conditions": [str(condition) for condition in space.conditions],
        "parameters": space.parameters,
        "null_basis": [str(f) for f in space.null_basis],
        "kernel": str(space.kernel),
        "latex": space.latex(),
        "degenerate": [f"{equation.lhs} = 0" for equation in space.degenerate],
        "status": verdict.status,
        "scope": verdict.scope,
        "assumptions": verdict.assumptions,
        "steps": verdict.steps,
    }
