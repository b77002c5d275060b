"""Running Spin on one configuration of a model, and reading its verdict."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

MODELS = Path(__file__).parent
MISSING_TOOLS = [tool for tool in ("spin", "gcc") if shutil.which(tool) is None]

DEADLOCK = "deadlock"

# A plain exhaustive search for failed assertions and deadlocks. PRINTF lets the model say what it
# has reached. The model cuts down its own interleavings, so Spin's reduction would only cost time.
_PAN_OPTIONS = ["-DSAFETY", "-DNOFAIR", "-DNOREDUCE", "-DPRINTF", "-DMEMLIM=4000"]
_QUICK = ["-O0", "-DNOCOMP"]  # A small search takes less time than optimising it would.
_LARGE = ["-O1", "-DCOLLAPSE"]  # COLLAPSE packs states without loss.


class Verdict(NamedTuple):
    error: str | None  # A name from settings.pml, or DEADLOCK. None if the whole search passed.
    states: int
    reached: set[str]
    report: str


def verify(model, switches, folder, *, is_large=False, depth=100_000):
    """Search every state, or up to the first error. Leaves that error's trail in `folder`."""
    for source in MODELS.glob("*.pml"):
        shutil.copy(source, folder)
    defines = [f"-D{switch}" for switch in switches.split()]
    warnings = _run(["spin", *defines, "-a", f"{model}.pml"], folder)
    if warnings:  # Spin goes on after some errors, and leaves out what it could not parse.
        raise RuntimeError(warnings)
    build = _LARGE if is_large else _QUICK
    _run(["gcc", "-w", *build, *_PAN_OPTIONS, "-o", "pan", "pan.c"], folder)

    seconds, table = (300, "-w25") if is_large else (60, "-w20")
    search = ["timeout", str(seconds), "./pan", "-n", f"-m{depth}", table]
    with subprocess.Popen(search, cwd=folder, stdout=subprocess.PIPE, text=True) as pan:
        report = "".join(dict.fromkeys(pan.stdout))  # A goal is printed each time it is reached.
    if pan.returncode:
        raise RuntimeError(f"the search failed, or took over {seconds} s:\n{report}")
    replay = f"To see the trail: cd {folder} && spin {' '.join(defines)} -t -p {model}.pml"
    return _read_report(report + replay)


def _run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def _read_report(report):
    states = int(float(re.search(r"(\S+) states, stored", report)[1]))
    reached = set(re.findall(r"^reached: (.+)$", report, re.MULTILINE))
    if found := re.search(r"^pan:1: assertion violated \((\w+)\|\|", report, re.MULTILINE):
        return Verdict(found[1], states, reached, report)
    if "pan:1: invalid end state" in report:
        return Verdict(DEADLOCK, states, reached, report)
    # Out of depth or memory, pan still says "errors: 0".
    is_cut_short = re.search("too small|not completed|out of memory|MEMLIM", report)
    if is_cut_short or "errors: 0" not in report or "Full statespace search" not in report:
        raise RuntimeError(f"the search was not exhaustive:\n{report}")
    return Verdict(None, states, reached, report)
