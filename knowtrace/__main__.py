"""`python -m knowtrace`."""

from knowtrace.cli import main

raise SystemExit(main())
