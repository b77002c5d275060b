"""The stages that come with ipcpipe, and finding any stage by its name."""

import pkgutil
from collections.abc import Mapping
from typing import Any

import ipcpipe

from .. import user_code
from ..engine.plan import BuiltIn, Function
from ..outcome import BadUsage, Failure
from ..registry import Registry
from .whole_stream import ReaderFunction

STAGES = Registry(
    "stage",
    ipcpipe.Stage,
    {
        "verify": f"{__name__}.verify:Verify",
        "spectrum": f"{__name__}.spectrum:Spectrum",
        "spectrogram": f"{__name__}.spectrogram:Spectrogram",
        "unpack": f"{__name__}.unpack:Unpack",
        "record": f"{__name__}.record:Record",
        "dump": f"{__name__}.dump:Dump",
        "cat": f"{__name__}.cat:Cat",
        "null": f"{__name__}.null:Null",
    },
)
DEFAULT_NFFT = 1024
MAX_NFFT = 1 << 24
DEFAULT_AVERAGE = 16
MAX_AVERAGE = 1 << 24


def find_stage(spec: str) -> Any:
    """A function, or a subclass of Stage."""
    if spec in STAGES.table:
        return pkgutil.resolve_name(STAGES.table[spec])
    if ":" in spec:
        return user_code.load("stage", spec)
    installed = STAGES.installed()
    if spec.lower() not in installed:
        names = sorted({*STAGES.table, *installed})
        raise BadUsage(f"there is no stage {spec!r}. Use {', '.join(names)} or module:callable.")
    return user_code.load("stage", STAGES.installed_as(spec.lower()))


def is_a_class(target: object) -> bool:
    return isinstance(target, type) and issubclass(target, ipcpipe.Stage)


def check_settings(
    name: str, target: Any, flags: Mapping[str, Any], settings: Mapping[str, Any]
) -> dict[str, Any]:
    """`flags` are the command line's own options, such as --output, which are settings too."""
    parameters = user_code.parameters_of(target, skip=0 if is_a_class(target) else 1)
    # Every stage accepts --overwrite, so that one setting can serve several consumers.
    for flag in flags.keys() - parameters.keys() - {"overwrite"}:
        raise BadUsage(f"stage {name} has no use for --{flag.replace('_', '-')}. Leave it out.")
    taken = {key: value for key, value in flags.items() if key in parameters}
    others = {key: each for key, each in parameters.items() if key not in taken}
    return taken | user_code.bind(f"stage {name}", others, settings)


def make_stage(
    name: str, target: Any, settings: dict[str, Any], *, has_output: bool
) -> ipcpipe.Stage:
    if not is_a_class(target):
        return Function(target, settings) if has_output else ReaderFunction(name, target, settings)
    if target.process is ipcpipe.Stage.process and not issubclass(target, BuiltIn):
        raise BadUsage(f"stage {name} has no method process(self, block, out). Give it one.")
    try:
        stage: ipcpipe.Stage = target(**settings)
    except (Exception, SystemExit) as error:
        if isinstance(error, Failure) or issubclass(target, BuiltIn):
            raise
        raise BadUsage(str(user_code.blame(f"stage {name}", error))) from error
    return stage
