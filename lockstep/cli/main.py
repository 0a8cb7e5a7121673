"""The commands. Each only passes its options to the function of the same name, and prints."""

import atexit
import gc
import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Annotated, Any

import typer
from typer import Argument, Option

import lockstep
from lockstep.cli.flags import (
    COLUMNS,
    JSON,
    NARROWER,
    READING,
    RECIPE,
    REPORT,
    RUNNING,
    SAVE,
    SCALING,
    SCRIPTS,
    STEPS,
    with_flags,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 match or done, 1 mismatch, 2 error, 3 inconclusive.",
)

TABLE = "CSV or other delimited text, .gz, Parquet, .xlsx, .npz, or - for standard input."
SCRIPT = 'A script with its arguments, in quotes: "train.py --lr 0.1" or "-m package.train".'
TAKES_SCRIPTS = {"ignore_unknown_options": True, "allow_extra_args": True}  # to hint at quotes
Data = Annotated[str | None, Argument(metavar="[DATA]", help=TABLE, show_default=False)]
Backends = Annotated[str, Option(metavar="NAMES", help="Which implementations run.")]
Backend = Annotated[str, Option(metavar="NAME", help="numpy, tf or torch.")]
ALL_BACKENDS = "numpy,tf,torch"


def print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"lockstep {version('lockstep-parity')}")
        raise typer.Exit


@app.callback()
def about(
    version: Annotated[
        bool, Option("--version", callback=print_version, help="Print the version.")
    ] = False,
) -> None:
    """Do these implementations train the same, and if not, where and why?"""


@app.command()
@with_flags(RECIPE, STEPS, RUNNING, SCALING, COLUMNS, READING, JSON, REPORT, SAVE)
def compare(data: Data = None, backends: Backends = ALL_BACKENDS, **options: Any) -> None:
    """Train on NumPy, TensorFlow and PyTorch, and give a verdict. Without DATA: the example."""
    with outcome(options) as conclude:
        conclude(lockstep.compare(data, backends=backends, **options))


@app.command()
@with_flags(RECIPE, STEPS, RUNNING, SCALING, COLUMNS, READING, JSON, REPORT, SAVE)
def check(
    port: Annotated[
        str, Argument(metavar="PORT", help="file.py, file.py:function or a trace file.")
    ],
    data: Data = None,
    reference: Annotated[
        str | None, Option(metavar="REF.py", help="Your own train and setup, for any model.")
    ] = None,
    case: Annotated[str | None, Option(metavar="NAME", help="Run this one case only.")] = None,
    **options: Any,
) -> None:
    """Judge your own implementation, and name its mistake. Without DATA: a built-in suite."""
    with outcome(options) as conclude:
        conclude(lockstep.check(port, data, reference=reference, case=case, **options))


@app.command(context_settings=TAKES_SCRIPTS)
@with_flags(SCRIPTS, NARROWER, JSON, REPORT)
def diff(
    context: typer.Context,
    reference: Annotated[str, Argument(metavar="REFERENCE", help=f"{SCRIPT} Or a recording.")],
    port: Annotated[
        str | None, Argument(metavar="[PORT]", help="The same. Default: the reference again.")
    ] = None,
    **options: Any,
) -> None:
    """Judge two training scripts as they are, with no edits and no name map."""
    with outcome(options) as conclude:
        require_quotes(context.args)
        conclude(lockstep.diff(reference, port, **options))


@app.command(context_settings=TAKES_SCRIPTS)
@with_flags(SCRIPTS, JSON)
def record(
    context: typer.Context,
    script: Annotated[str, Argument(metavar="SCRIPT", help=SCRIPT)],
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder to write.")],
    **options: Any,
) -> None:
    """Store one side of a diff, to compare later or elsewhere. It also runs under torchrun."""
    with outcome(options) as conclude:
        require_quotes(context.args)
        conclude(lockstep.record(script, output, **options))


@app.command()
@with_flags(RECIPE, RUNNING, SCALING, COLUMNS, READING, JSON, REPORT)
def train(
    data: Annotated[list[str], Argument(metavar="DATA", help=f"{TABLE} Or several Parquet files.")],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="MODEL.json", help="Save the model.")
    ] = None,
    backend: Backend = "numpy",
    **options: Any,
) -> None:
    """Fit to convergence and save the model.

    Any of --lr, --epochs, --optimizer and --batch-size makes it follow that recipe instead.
    """
    with outcome(options) as conclude:
        conclude(
            lockstep.train(data if data[1:] else data[0], output=output, backend=backend, **options)
        )


@app.command()
@with_flags(RUNNING, READING, JSON)
def predict(
    model: Annotated[Path, Argument(metavar="MODEL.json", help="As saved by train.")],
    data: Annotated[str, Argument(metavar="DATA", help=TABLE)],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Default: standard output.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Columns to pass on, such as an id to join by."),
    ] = None,
    backend: Backend = "numpy",
    **options: Any,
) -> None:
    """Write probability,class for each row, as CSV."""
    as_json = options["json"]
    with outcome(options, stderr=True) as conclude:
        predictions = lockstep.predict(
            model, data, output=output, keep=",".join(keep or []), backend=backend, **options
        )
        if output is None and not as_json:
            with standard_output("utf-8") as file:
                predictions.write(file)
        conclude(predictions)


@app.command()
@with_flags(RECIPE, RUNNING, SCALING, COLUMNS, READING, JSON, REPORT)
def bench(data: Data = None, backends: Backends = ALL_BACKENDS, **options: Any) -> None:
    """Time backends, modes, devices and dtypes, each run audited. Without DATA: generated rows."""
    with outcome(options) as conclude:
        conclude(lockstep.bench(data, backends=backends, **options))


@app.command()
def tour(
    output: Annotated[
        Path, Option("-o", "--output", metavar="PAGE.html", help="The page to write.")
    ] = Path("tour.html"),
    backends: Backends = ALL_BACKENDS,
) -> None:
    """Write an illustrated derivation of the model, computed by the backends."""
    with outcome({}) as conclude:
        conclude(lockstep.tour(output=output, backends=backends))


def require_quotes(words_left_over: list[str]) -> None:
    if words_left_over:
        from lockstep.running.scripts import IN_QUOTES

        raise lockstep.InputError(f"{words_left_over[0]} is a word too many. {IN_QUOTES}")


@contextmanager
def outcome(options: dict[str, Any], stderr: bool = False) -> Iterator[Any]:
    """Give the function that prints a result and exits with its verdict. An error exits with 2."""
    from lockstep.findings import EXIT_CODES, Failure, Finding
    from lockstep.reporting.terminal import console_on, plain, show
    from lockstep.views import Record

    as_json = options.pop("json", False)
    for name in options.keys() & {"features", "exclude", "categorical"}:  # each may be repeated
        options[name] = ",".join(options[name] or []) or None

    def print_json(result: Record) -> None:
        with standard_output("ascii") as file:
            print(json.dumps(result.to_json(), indent=2), file=file)

    def conclude(result: Record) -> None:
        verdict = getattr(result, "verdict", "match")
        if as_json:
            print_json(result)
        elif stderr or verdict == "error":
            show(result, console_on(sys.stderr))
        else:
            with standard_output(sys.stdout.encoding) as file:
                show(result, console_on(file))
        raise typer.Exit(EXIT_CODES[verdict])

    try:
        yield conclude
    except (lockstep.LockstepError, MemoryError) as error:
        message = (
            str(error) if isinstance(error, lockstep.LockstepError) else f"Out of memory. {error}"
        )
        if as_json:
            with suppress(lockstep.LockstepError):  # the error may be that very output
                print_json(Finding(Failure(), message))
        console_on(sys.stderr).print(plain("error: ", "bold red") + plain(message), soft_wrap=True)
        raise typer.Exit(EXIT_CODES["error"]) from None


@contextmanager
def standard_output(encoding: str) -> Iterator[IO[str]]:
    """A stream of our own, since Python's drops part of a write when it runs unbuffered."""
    try:
        with open(
            sys.stdout.fileno(), "w", encoding=encoding, errors="replace", closefd=False
        ) as file:
            yield file
    except BrokenPipeError:  # the reader has seen enough, which changes no verdict
        pass
    except OSError as error:
        raise lockstep.InputError(f"Cannot write to standard output: {error.strerror}.") from None


def main() -> None:
    # Unwind as on Ctrl-C, so that workers and temporary files are cleared away. Under nohup, a
    # hang-up stays ignored.
    for stop in signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda number, frame: sys.exit(128 + number))
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    atexit.register(gc.freeze)  # a last search for garbage would take a sixth of a short command
    try:
        # A script's line that begins with -m would be read as options.
        words = [f"python {word}" if word.startswith("-m ") else word for word in sys.argv[1:]]
        app(words, prog_name="lockstep")
    except Exception:  # a fault of Lockstep's own must not exit with 1, which means a mismatch
        sys.excepthook(*sys.exc_info())
        sys.exit(2)
