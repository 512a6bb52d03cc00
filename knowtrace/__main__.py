"""`python -m knowtrace`."""

from knowtrace.cli import run

run()
