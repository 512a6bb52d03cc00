"""A training run's arrays on disk, so that it can resume. Reading them runs no code."""

import hashlib
import json
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import jax
import numpy as np

from knowtrace.datasets.errors import DataError
from knowtrace.datasets.writing import staged

FORMAT_VERSION = 1

Tree = TypeVar("Tree")


def checkpoint_path(folder: Path, name: str, *identity: Any) -> Path:
    """The file is named for all that decides the run's course, so no other run can take it for its own."""
    digest = hashlib.sha256(json.dumps([FORMAT_VERSION, *identity], default=repr).encode()).hexdigest()
    return folder / f"{name}.{digest[:20]}.npz"


def store(path: Path, tree: Any) -> None:
    with staged(path.parent) as scratch:
        np.savez(scratch / path.name, *jax.tree.leaves(tree), knowtrace_format=FORMAT_VERSION)


def restore(path: Path, like: Tree) -> Tree:
    """The stored tree, or `like` where none is stored."""
    if not path.exists():
        return like
    leaves, structure = jax.tree.flatten(like)
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            restored: Tree = jax.tree.unflatten(structure, [stored[f"arr_{k}"] for k in range(len(leaves))])
    except (OSError, EOFError, KeyError, ValueError, BadZipFile) as error:
        raise DataError(f"The checkpoint {path} is damaged. Delete it to train from the start.") from error
    return restored
