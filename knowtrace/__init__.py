"""A workbench for knowledge tracing: what each student has mastered, and how sure we are."""

from pkgutil import extend_path

import lazy_loader

# Run from a checkout, Python finds this folder first, and the installed one holds the subpackages.
__path__ = extend_path(__path__, __name__)

# The public names are listed in __init__.pyi. Each loads on first use, so the command line starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
