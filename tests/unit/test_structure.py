"""The promises that the layout of the code makes. `make lint` checks the imports."""

import ast
import inspect
import subprocess
import sys

import ipcpipe
import ipcpipe.aio
from tests.support.commands import ROOT


def attributes_used():
    files = list((ROOT / "ipcpipe").rglob("*.py"))
    assert len(files) > 30
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Attribute):
                yield str(file.relative_to(ROOT)), node


def test_only_the_protocol_touches_shared_words():
    users = {file for file, node in attributes_used() if node.attr in ("words", "word_range")}
    assert users
    assert all(file.startswith("ipcpipe/_protocol/") for file in users)


def test_no_class_reaches_into_anothers_private_fields():
    # Slab's constructors fill in the slab that they make, and `core_of` is Endpoint's own.
    own = {"self", "super()", "slab", "endpoint"}
    of_named_tuples = {"_replace", "_fields"}
    reaches = [
        f"{file}:{node.lineno}"
        for file, node in attributes_used()
        if node.attr.startswith("_") and not node.attr.endswith("__")
        if node.attr not in of_named_tuples and ast.unparse(node.value) not in own
    ]
    assert reaches == []


def test_every_public_name_has_a_docstring_that_names_its_arguments():
    things = {name: getattr(ipcpipe, name) for name in ipcpipe.__all__}
    things |= {f"aio.{name}": getattr(ipcpipe.aio, name) for name in ipcpipe.aio.__all__}
    for name, kind in list(things.items()):
        if inspect.isclass(kind) and not issubclass(kind, Exception):
            members = inspect.getmembers(
                kind, lambda m: inspect.isfunction(m) or type(m) is property
            )
            things |= {f"{name}.{key}": each for key, each in members if not key.startswith("_")}
    assert len(things) > 80
    for name, thing in things.items():
        assert thing.__doc__, name
        if inspect.isfunction(thing):
            unnamed = [
                key for key in inspect.signature(thing).parameters if key not in thing.__doc__
            ]
            assert set(unnamed) <= {"self"}, name


def test_importing_the_library_touches_no_cuda():
    code = (
        "import ipcpipe, sys; print([m for m in ('cupy', 'typer', 'asyncio') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
