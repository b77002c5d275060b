"""The promises that the layout of the code makes."""

import re
import subprocess
import sys

from tests.support.commands import ROOT


def files_importing(folder, module):
    imports = re.compile(rf"^\s*(from|import) {module}", re.MULTILINE)
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    return {str(file.relative_to(ROOT)) for file in files if imports.search(file.read_text())}


def test_imports_point_one_way():
    assert files_importing("services", r"ipcpipe(\._| import .*\b_)") == set()
    assert files_importing("ipcpipe", "ipcpipe_services") == {"ipcpipe/__main__.py"}
    assert files_importing("ipcpipe/_protocol", r"\.\.") == set()
    assert all("_backends/cuda/" in file for file in files_importing("ipcpipe", "cupy"))


def test_importing_the_library_touches_no_cuda():
    code = "import ipcpipe, sys; print([m for m in ('cupy', 'typer') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
