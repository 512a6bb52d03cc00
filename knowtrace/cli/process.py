"""The process around a command: its signals, its standard streams and its exit status.

`commands` needs pandas, so it is imported only once the arguments are parsed. `--help` then answers at once.
"""

import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn, TextIO

from platformdirs import user_cache_path

import knowtrace
from knowtrace.cli.arguments import make_parser
from knowtrace.models.runtime.caches import find_room_for_caches

SUCCESS = 0
BAD_INPUT = 2
#: What a shell reports for a process that Ctrl-C ended.
INTERRUPTED = 130
_MOST_CACHED_BYTES = 100_000_000


def run() -> NoReturn:
    """`main`, as a process of its own."""
    # A job scheduler ends a run with SIGTERM, which should leave as little behind as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The libraries make a million lasting objects. Searching those for garbage takes a quarter of a small fit.
    gc.set_threshold(200_000)
    # The libraries' notices to programmers, and lines of our source, tell a command's user nothing.
    warnings.simplefilter("ignore", FutureWarning)
    warnings.formatwarning = lambda message, *where, **line: f"knowtrace: {message}\n"
    _keep_compiled_networks()
    sys.stdout = _outlasting_its_reader(sys.stdout)
    sys.stderr = _outlasting_its_reader(sys.stderr)
    status = main()
    gc.freeze()
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 for success, 2 for bad input, and 130 after Ctrl-C."""
    options = vars(make_parser().parse_args(arguments))
    command = options.pop("command")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A skill's name that the terminal cannot show must not end the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from knowtrace.cli import commands

        if command == "report" and commands.report_needs_fit(options["sources"]):
            return main(_fit_arguments(**options))
        with warnings.catch_warnings():
            commands.COMMANDS[command](**options)
    except (knowtrace.DataError, OSError) as error:
        print(f"knowtrace: {error}", file=sys.stderr)
        return BAD_INPUT
    except MemoryError:
        print("knowtrace: this needs more memory than there is. Try --only-skill, or fewer draws.", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("\nknowtrace: stopped.", file=sys.stderr)
        return INTERRUPTED
    return SUCCESS


def _keep_compiled_networks() -> None:
    """JAX's cache is a setting of the whole process, so only the command turns it on. The user's own settings stand."""
    find_room_for_caches()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(user_cache_path("knowtrace") / "jax"))
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_CACHED_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def _fit_arguments(sources: Sequence[object], out: object) -> list[str]:
    """The `fit` command that writes the report of a log. With no sources, that is the bundled log."""
    arguments = ["fit", f"--out={out or 'results'}"]
    if sources:
        arguments += ["--", *map(str, sources)]
    return arguments


class _BrokenPipeIgnored(io.FileIO):
    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


def _outlasting_its_reader(stream: TextIO | None) -> TextIO:
    """A standard stream whose reader may leave, as `head` does, while the work goes on. A closed one is None."""
    if stream is None:
        raw = _BrokenPipeIgnored(os.devnull, "w")
        encoding = None
    else:
        raw = _BrokenPipeIgnored(stream.fileno(), "w", closefd=False)
        encoding = stream.encoding
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)
