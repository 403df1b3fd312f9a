"""The command line. Commands import the library as they run, so that `--help` is fast."""

import atexit
import gc
import io
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from fdus.cli import data, evaluation, models, scoring
from fdus.cli.display import print_text
from fdus.cli.flags import FlagFormatter
from fdus.utils.messages import get_message, use_parameter_format
from fdus.utils.version import __version__

_SIGNAL_STATUS_OFFSET = 128  # A shell reports a process that signal N ended as status 128 + N.


class _CommandGroup(click.Group):
    """A group that lists its commands in declaration order, and exits silently on Ctrl-C."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except KeyboardInterrupt:  # Click would print "Aborted!" and exit with status 1.
            sys.exit(_SIGNAL_STATUS_OFFSET + signal.SIGINT)


@click.group(
    cls=_CommandGroup,
    commands=[
        models.fit_model,
        scoring.write_predictions,
        evaluation.evaluate_methods,
        evaluation.check_model,
        scoring.write_explanations,
        models.print_model_info,
        models.change_decision,
        models.export_model,
        data.resample_table,
        data.list_datasets,
        evaluation.reproduce_study,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="fdus %(version)s")
@click.pass_context
def root_command(context: click.Context) -> None:
    """Find rare events in tables. Start with: fdus evaluate yeast5"""
    context.obj.command_name = context.invoked_subcommand


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments`, by default `sys.argv`, and exit.

    Invalid input prints a message without a traceback, and gives status 1.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:  # We own the process. Garbage collection slows imports and the exit.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    formatter = FlagFormatter(root_command.commands)
    try:
        with (
            _exit_on_signals(),
            _print_warnings(formatter),
            use_parameter_format(formatter.format_parameter),
        ):
            root_command(arguments, prog_name="fdus", obj=formatter)
    except (ValueError, OSError, ImportError, MemoryError) as error:
        text = formatter.format_message(get_message(error)) or "Out of memory."
        print_text(f"Error: {text}", stderr=True)
        sys.exit(1)


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Raise SystemExit on SIGTERM and SIGHUP, so that an incomplete output file is removed."""
    signals = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    previous_handlers = {number: signal.getsignal(number) for number in signals}
    for number, handler in previous_handlers.items():
        if handler != signal.SIG_IGN:  # An ignored signal stays ignored, as under nohup.
            signal.signal(number, lambda number, frame: sys.exit(_SIGNAL_STATUS_OFFSET + number))
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@contextmanager
def _print_warnings(formatter: FlagFormatter) -> Iterator[None]:
    """Print each distinct warning once, as one line without its source location."""
    printed_lines = set()

    def print_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
        text = get_message(message) if isinstance(message, Warning) else message
        line = " ".join(formatter.format_message(text).splitlines())
        if line not in printed_lines:
            printed_lines.add(line)
            print_text(f"Warning: {line}", stderr=True)

    with warnings.catch_warnings():
        warnings.showwarning = print_warning
        yield
