"""The commands and their options. Everything slow is imported only once a command runs."""

import io
import sys
import traceback
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.target import DEFAULT_TARGET, TARGETS
from kernelfuzz.model.versions import VERSION

_EXIT_STATUS = "Exit status: 0 clean, 1 findings, 2 wrong usage or bad input, 3 could not check, 130 interrupted."
_COUNT = click.IntRange(min=1)
_FILE, _FOLDER = click.Path(dir_okay=False, path_type=Path), click.Path(file_okay=False, path_type=Path)

_op_option = click.option(
    "--op", "ops", metavar="SPEC", multiple=True,
    help="A built-in or configured name, all, file.py, file.py:name or package.module:name. Repeatable.",
)  # fmt: skip
_device_option = click.option(
    "--device", metavar="auto|cpu|cuda[:0,1]",
    help="cuda is every GPU. Default: auto, which is the first GPU if there is one, else the CPU.",
)  # fmt: skip
_target_option = click.option(
    "--target", type=click.Choice(list(TARGETS)), metavar="GPU",
    help=f"Run on the CPU, and compile for this GPU: {', '.join(TARGETS)}. Default: {DEFAULT_TARGET}.",
)  # fmt: skip
_timeout_option = click.option(
    "--timeout", type=float, metavar="S", help="Seconds without progress that make a hang. Default: 5, or 10 on a GPU."
)
_memory_option = click.option(
    "--max-memory",
    metavar="SIZE",
    help="The most memory for the whole run, such as 4GB. Default: most of what is free.",
)
_workers_option = click.option("--workers", type=_COUNT, metavar="N", help="Parallel workers. Default: one per core.")
_skip_option = click.option(
    "--skip", type=click.Choice([kind.value for kind in Kind]), metavar="KIND", multiple=True,
    help="Leave out a kind of finding. Repeatable.",
)  # fmt: skip
_seed_option = click.option("--seed", type=int, metavar="N", help="Default: a new one each run.")
_corpus_option = click.option(
    "--corpus", type=_FOLDER, metavar="DIR", help="The folder of saved findings. Default: ./corpus."
)
_report_option = click.option(
    "--report", type=_FILE, metavar="FILE", multiple=True,
    help="Write a report: .json, .xml (JUnit), .html or .md. Repeatable.",
)  # fmt: skip
_Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _together(*options: _Decorator) -> _Decorator:
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


def _run_options(device_option: _Decorator = _device_option) -> _Decorator:
    return _together(
        _op_option,
        device_option,
        _target_option,
        _workers_option,
        click.option("--ray", metavar="ADDRESS", help="Run the workers on this Ray cluster: HOST:PORT or auto."),
        _corpus_option,
        click.option("--fault", metavar="NAME", help="Swap in a deliberately faulty built-in kernel. See `fuzz list`."),
        _skip_option,
        _timeout_option,
        _memory_option,
        _report_option,
    )


def _search_options(minutes: int, remark: str = "") -> _Decorator:
    return _together(
        click.option("--minutes", type=float, metavar="M", help=f"The whole run's budget. Default: {minutes}."),
        click.option("--seconds", type=float, metavar="S", help="The budget in seconds."),
        click.option("--cases", type=_COUNT, metavar="N", help=f"Stop after N cases of each op.{remark}"),
        _seed_option,
        click.option(
            "--committed", type=_FOLDER, metavar="DIR", help="A second corpus to replay. It is never written."
        ),
        click.option("--shard", metavar="I/N", help="Take the I-th of N shares of the ops. See `fuzz merge`."),
    )


def _finish(command: str, **arguments: Any) -> None:
    from kernelfuzz.cli import commands
    from kernelfuzz.model.errors import KernelfuzzError

    try:
        status = getattr(commands, command)(**arguments)
    except KernelfuzzError as error:
        click.echo(f"error: {error}", err=True)
        status = error.exit_status
    raise SystemExit(status)


@click.group(
    "fuzz", invoke_without_command=True, epilog=_EXIT_STATUS, context_settings={"help_option_names": ["-h", "--help"]}
)
@_run_options()
@_search_options(minutes=1, remark=" Given alone, it removes the time limit.")
@click.option("--max-findings", type=_COUNT, metavar="N", help="Stop once N findings are shrunk.")
@click.version_option(VERSION, prog_name="kernelfuzz")
@click.pass_context
def cli(context: click.Context, /, **options: Any) -> None:
    """Fuzz GPU kernels against a reference, on the layouts, sizes and values that tests leave out.

    \b
      fuzz --op compare_strided --minutes 10
      fuzz --op my_ops.py:rms_norm

    Each option can be set under [tool.kernelfuzz] in pyproject.toml too, and --op as ops = [...].
    """
    if context.invoked_subcommand is None:
        _finish("fuzz", **options)
    for option in context.command.params:
        if context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[0]} stands before `{context.invoked_subcommand}`. Put it after.")


@cli.command(epilog=_EXIT_STATUS)
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@_run_options()
def replay(**options: Any) -> None:
    """Run saved findings again: files, folders, or the whole corpus."""
    _finish("replay", **options)


@cli.command(epilog=_EXIT_STATUS)
@_run_options(click.option("--device", metavar="cuda[:0,1]|cpu", help="Default: cuda, which is every GPU."))
@_search_options(minutes=60)
@click.option("--out", type=_FOLDER, default="reports", metavar="DIR", help="For all four reports. Default: ./reports.")
def nightly(**options: Any) -> None:
    """Replay and fuzz on every GPU, and sort the findings into new, still failing, known and fixed."""
    _finish("nightly", **options)


@cli.command(epilog=_EXIT_STATUS)
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@_corpus_option
@_report_option
@click.option("--out", type=_FOLDER, metavar="DIR", help="For all four reports.")
def merge(**options: Any) -> None:
    """Join the .json reports of shards into one, and copy corpus folders into --corpus."""
    _finish("merge", **options)


@cli.command(epilog="Exit status: 0 none survived, 1 survivors, 2 wrong usage, 3 could not check, 130 interrupted.")
@_op_option
@_device_option
@_target_option
@_workers_option
@click.option("--seconds", type=float, default=20, metavar="S", help="The most that one mutant gets. Default: 20.")
@click.option("--mutants", type=_COUNT, metavar="N", help="Try a sample of N for each op. Default: all.")
@_seed_option
@_skip_option
@_timeout_option
@_memory_option
@click.option("--report", type=_FILE, metavar="FILE", multiple=True, help="Write a .json report.")
def mutate(**options: Any) -> None:
    """Put small bugs into an op's Triton kernels, and list those that a run does not find."""
    _finish("mutate", **options)


@cli.command(
    context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True},
    epilog="Exit status: 0 written, 1 written though the program failed, 2 wrong usage, 3 nothing to declare.",
)
@click.option("--out", type=_FILE, default="ops.py", metavar="FILE", help="The file to write. Default: ops.py.")
@click.option("--force", is_flag=True, help="Overwrite it even if it has been edited.")
@_device_option
@_target_option
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED)
def record(**options: Any) -> None:
    """Run a script or a test suite, and write an op for each function that launches kernels.

    \b
      fuzz record --out ops.py train.py --steps 3
      fuzz record --out ops.py -m pytest test/test_norm.py
    """
    _finish("record", **options)


@cli.command("list")
@_op_option
def list_ops(**options: Any) -> None:
    """List the built-in ops with their faults and the configured ops, or the ops that --op names."""
    _finish("list_ops", **options)


@cli.command()
@click.argument("file", type=_FILE)
def show(file: Path) -> None:
    """Print a saved finding, with maps of where it goes wrong."""
    _finish("show", file=file)


@cli.command()
@click.argument("file", type=_FILE)
@_op_option
@_device_option
@_target_option
@_timeout_option
@_memory_option
@click.option("--fault", metavar="NAME", help="For a built-in op. Default: the fault that the file was found with.")
def repro(**options: Any) -> None:
    """Print a script that shows a saved finding without kernelfuzz."""
    _finish("repro", **options)


@cli.command()
@click.argument("files", nargs=-1, required=True, type=_FILE)
@click.option("--reason", metavar="TEXT", help="Why it is not to fail a run, such as a link to its ticket.")
@click.option("--clear", is_flag=True, help="Remove the mark.")
def known(**options: Any) -> None:
    """Mark saved findings as known, so that they no longer fail a run."""
    _finish("known", **options)


@cli.command()
@_device_option
@_target_option
def doctor(**options: Any) -> None:
    """Show versions and devices, and check this Triton against results from a real GPU."""
    _finish("doctor", **options)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A "±" must not end a run under an ASCII locale.
    try:
        cli.main(prog_name="fuzz", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        raise SystemExit(2) from None
    except click.Abort:
        raise SystemExit(130) from None
    except Exception:  # Python's own status would be 1, which means findings.
        traceback.print_exc()
        click.echo("error: kernelfuzz itself failed. Please report the traceback above.", err=True)
        raise SystemExit(3) from None
