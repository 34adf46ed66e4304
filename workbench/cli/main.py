"""The entry point. Each subcommand is defined in the module of the same name."""

import atexit
import gc
import sys
from collections.abc import Callable, Mapping

import click

from workbench.core.errors import WorkbenchError
lazy from workbench.cli.check import run_check
lazy from workbench.cli.deconvolve import run_deconvolve
lazy from workbench.cli.fit import run_fit
lazy from workbench.cli.kernel import run_kernel
lazy from workbench.cli.shrink import run_shrink

# The lambdas defer each lazy import until its subcommand is requested.
_COMMAND_LOADERS: Mapping[str, Callable[[], click.Command]] = frozendict(
    fit=lambda: run_fit,
    kernel=lambda: run_kernel,
    check=lambda: run_check,
    shrink=lambda: run_shrink,
    deconvolve=lambda: run_deconvolve,
)


def _reject_repeated_options(subcommand: click.Command, arguments: list[str]) -> None:
    """Raise if a single-valued option has several values, of which click keeps only the last."""
    options = [option for option in subcommand.params if isinstance(option, click.Option)]
    collectors: list[click.Parameter] = [
        option
        if option.is_flag or option.multiple
        else click.Option([*option.opts, str(option.name)], nargs=option.nargs, multiple=True)
        for option in options
    ]
    context = click.Command(subcommand.name, params=collectors).make_context(
        subcommand.name, list(arguments), resilient_parsing=True
    )
    for option, collector in zip(options, collectors, strict=True):
        values = context.params.get(str(option.name))
        if collector is not option and values and len(set(values)) > 1:
            raise click.UsageError(
                f"{option.opts[0]} may be given once, but is given as "
                + " and as ".join(map(repr, values))
            )


class LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_LOADERS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _COMMAND_LOADERS[cmd_name]() if cmd_name in _COMMAND_LOADERS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, subcommand, arguments = super().resolve_command(ctx, args)
        if subcommand and not ctx.resilient_parsing:
            _reject_repeated_options(subcommand, arguments)
        return name, subcommand, arguments

    def main(self, *arguments: object, **options: object) -> object:  # type: ignore[override]
        if hasattr(sys.stdout, "reconfigure"):  # the encoding of a Windows pipe lacks ∫
            sys.stdout.reconfigure(errors="backslashreplace")
        # Importing SymPy and numba allocates many long-lived objects, so collect less often.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        return super().main(*arguments, **options)  # type: ignore[call-overload]

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits silently on this error
        except (WorkbenchError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=LazyCommandGroup)
@click.version_option(package_name="spline-workbench")
def main() -> None:
    """Splines, reproducing kernels and mixed models: derived, proved and fitted."""
