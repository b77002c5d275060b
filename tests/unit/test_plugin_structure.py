"""Formats and framings keep to themselves, and nobody pays for a library that they do not use."""

import ast
import pkgutil
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import resolve_name

import pytest

from ipcpipe_services.formats import FORMATS
from ipcpipe_services.net.framings import FRAMINGS
from tests.support.captures import capture, sent
from tests.support.commands import ROOT, Command

SERVICES = ROOT / "services"
HEAVY = ("cupy", "dpkt", "matplotlib", "prometheus_client", "scipy", "zmq")
PLUGINS = {
    f"{kind}-{name}": (name, place)
    for kind, registry in dict(format=FORMATS, framing=FRAMINGS).items()
    for name, place in registry.table.items()
}
TABLES = {"ipcpipe_services.formats", "ipcpipe_services.net.framings"}
# A framing's or a format's own modules are named after it, but for these.
ALSO_ITS_OWN = {"pcap": "ipcpipe_services.net.capture"}


def is_choice(node):
    if isinstance(node, ast.Call):
        return getattr(node.func, "attr", "") in ("startswith", "endswith", "get", "load", "make")
    return isinstance(node, ast.Compare | ast.MatchValue | ast.Subscript | ast.Dict | ast.Set)


@pytest.fixture(scope="module")
def modules():
    """For each: the names that it imports, and the constants that it chooses by."""
    found = {}
    for file in SERVICES.glob("ipcpipe_services/**/*.py"):
        parts = file.relative_to(SERVICES).with_suffix("").parts
        imports, strings = set(), set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imports |= {each.name for each in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                imports |= {f"{base}.{each.name}" for each in node.names}
            elif is_choice(node):
                strings |= {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
        found[".".join(parts).removesuffix(".__init__")] = imports, strings
    assert len(found) > 50
    return found


@pytest.mark.parametrize(("name", "place"), PLUGINS.values(), ids=PLUGINS)
def test_nothing_outside_a_plugin_knows_it_by_name_or_class(modules, name, place):
    """A message may still suggest one, and another plug-in may be its subclass."""
    plugin = pkgutil.resolve_name(place)
    # A format of files may hold the packets of the framing with its name.
    namesakes = [
        each.partition(":")[0] for other, each in PLUGINS.values() if other == name != "raw"
    ]
    homes = (plugin.__module__, ALSO_ITS_OWN.get(name, plugin.__module__), *namesakes)

    def is_own(dotted):
        return any(f"{dotted}.".startswith((f"{home}.", f"{home}_")) for home in homes)

    others = [pkgutil.resolve_name(each) for _, each in PLUGINS.values()]
    heirs = {each.__module__ for each in others if issubclass(each, plugin)}
    words = {name, f"{name}:", plugin.__name__, *getattr(plugin, "suffixes", ())}
    knowing = {}
    for module, (imports, strings) in modules.items():
        if not is_own(module) and module not in heirs:
            known = {*filter(is_own, imports), *(strings & words)}
            if known := known - ({name} if module in TABLES else set()):
                knowing[module] = known
    assert knowing == {}


def test_heavy_imports_wait_until_they_are_needed(tmp_path):
    (tmp_path / "x.cu8").write_bytes(bytes(100))
    (tmp_path / "x.pcap").write_bytes(capture(sent([bytes(100)])))
    code = f"""
import sys
import ipcpipe_services.cli, ipcpipe_services.plugins, ipcpipe_services.stages.plans
from ipcpipe_services.net.framings import FRAMINGS
from ipcpipe_services.options import Options
from ipcpipe_services.sources import open_source, producer

for name in FRAMINGS.table:
    FRAMINGS.load(name)
for source in ("x.cu8", "udp://127.0.0.1:0", "x.pcap"):  # Every format is asked about a file.
    open_source(source, Options(format="cu8")).close()
    print(*[name for name in {HEAVY} if name in sys.modules])
"""
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert found.splitlines() == ["", "", "dpkt"]


def test_a_whole_run_on_the_cpu_imports_nothing_heavy(name, command, tmp_path):
    traced = dict(env={"PYTHONPROFILEIMPORTTIME": "1"})
    source = ["--source", "tone", "--blocks", 1, "--readers", 1, "--device", "cpu"]
    producer = command("produce", name, *source, **traced)
    consumer = command("consume", name, "record", "--output", tmp_path / "x.npy", **traced)
    with ThreadPoolExecutor() as pool:  # Both fill their pipes.
        endings = list(pool.map(Command.end, (producer, consumer)))
    for ended in endings:
        assert ended.succeeded()["blocks"] == 1
        imported = set(re.findall(r"\| +(\w+)", ended.errors))
        assert imported & {"numpy", *HEAVY} == {"numpy"}
