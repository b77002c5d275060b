"""The user's modules that go to the pods with the pipeline file."""

import ast
from collections.abc import Iterator
from pathlib import Path

from ...outcome import BadUsage
from ...sources.generator import names_a_generator
from ...stages.plans import StageRequest
from ..pipeline import Pipeline

# `kubectl apply` keeps a copy of each object in an annotation, which holds 256 KiB of JSON.
MOST_BYTES = 180_000


def local_modules(pipeline: Pipeline) -> dict[str, bytes]:
    """Those beside the file that a node names, and those that they import. A package goes whole.

    They are found by reading, so an import inside a function counts too.
    """
    folder = pipeline.path.parent
    wanted = [
        node.what.partition(":")[0]
        for node in pipeline.nodes.values()
        if names_a_generator(node.what)
        or (isinstance(node.request, StageRequest) and ":" in node.what)
    ]
    seen, found = {"ipcpipe", "ipcpipe_services"}, {}  # The image has those two.
    while wanted:
        if (name := wanted.pop().partition(".")[0]) not in seen:
            seen.add(name)
            for path in [*folder.glob(f"{name}.py"), *(folder / name).rglob("*.py")]:
                source = found[path.relative_to(folder).as_posix()] = _read(path)
                wanted += _imports_of(source)
    return dict(sorted(found.items()))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadUsage(f"cannot read {path}: {error.strerror}. Mend it, or remove it.") from None


def _imports_of(source: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # Nothing has imported it, or the checks would have failed.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
