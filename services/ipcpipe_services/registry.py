"""Finding a plug-in by its name, and making it from `NAME:KEY=VALUE,...`."""

import inspect
import pkgutil
import re
import typing
from typing import Any, Generic, TypeVar

from .outcome import BadUsage, describe

_Plugin = TypeVar("_Plugin")


class Registry(Generic[_Plugin]):
    """Ours are in `table`, as "module:Class". Other packages' are in the entry point group
    `ipcpipe.<kind>s`, and are imported only when they are named."""

    def __init__(self, kind: str, base: type[_Plugin], table: dict[str, str]) -> None:
        self._kind, self._base, self.table = kind, base, table

    def installed(self) -> dict[str, set[str]]:
        """Other packages' plug-ins: each name, and the classes that claim it."""
        from importlib.metadata import entry_points  # Slow, and most commands never need it.

        found: dict[str, set[str]] = {}
        for each in entry_points(group=f"ipcpipe.{self._kind}s"):
            found.setdefault(each.name.lower(), set()).add(each.value.replace(" ", ""))
        return found

    def load(self, name: str) -> type[_Plugin]:
        place = self.table.get(name) or self.installed_as(name)
        try:
            plugin = pkgutil.resolve_name(place)
        except Exception as error:
            raise BadUsage(
                f"cannot load {self._kind} {name} from {place}: {describe(error)}. Mend or "
                "reinstall its package."
            ) from None
        if not (isinstance(plugin, type) and issubclass(plugin, self._base)):
            raise BadUsage(
                f"{self._kind} {name} is {place}, which is not a subclass of "
                f"ipcpipe_services.plugins.{self._base.__name__}. Mend its package."
            )
        return plugin

    def installed_as(self, name: str) -> str:
        installed = self.installed()
        if name not in installed:
            names = ", ".join(sorted({*self.table, *installed}))
            raise BadUsage(f"{name!r} is not a {self._kind}. Use one of {names}.")
        if len(installed[name]) > 1:
            places = " and ".join(sorted(installed[name]))
            raise BadUsage(f"{self._kind} {name} is both {places}. Uninstall all but one package.")
        return installed[name].pop()

    def make(self, spec: str) -> _Plugin:
        """The settings are the arguments of the plug-in's `__init__`, with `-` for `_`."""
        name, _, text = spec.partition(":")
        name = name.strip().lower()
        plugin = self.load(name)
        try:
            return plugin(**_settings_for(plugin, text))
        except ValueError as error:
            raise BadUsage(
                f"{spec!r} does not describe a {name} {self._kind}: {str(error).rstrip('.')}. "
                f"Write it like {_usage(name, plugin)}."
            ) from None


def _settings_for(plugin: type, text: str) -> dict[str, Any]:
    parameters = inspect.signature(plugin, eval_str=True).parameters
    settings: dict[str, Any] = {}
    for item in filter(str.strip, text.split(",")):
        key, _, value = (part.strip() for part in item.partition("="))
        name = key.lower().replace("-", "_")
        if name not in parameters:
            hint = " (join a list's items with +)" * (bool(settings) and key[:1].isdigit())
            raise ValueError(f"it has no setting {key!r}{hint}")
        if name in settings or not value:
            raise ValueError(f"{key} needs one value")
        settings[name] = _converted(key, value, parameters[name].annotation)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in settings:
            raise ValueError(f"it needs {name.replace('_', '-')}")
    return settings


def _converted(key: str, value: str, annotation: Any) -> Any:
    kinds = typing.get_args(annotation) or (annotation,)
    if bool in kinds:
        if value.lower() not in ("true", "false"):
            raise ValueError(f"{key} must be true or false, not {value!r}")
        return value.lower() == "true"
    if int in kinds:
        if not re.fullmatch(r"-?[0-9]{1,20}|0x[0-9a-f]{1,16}", value.lower()):
            raise ValueError(f"{key} must be a whole number, not {value!r}")
        return int(value, 16 if "x" in value.lower() else 10)
    return float(value) if float in kinds else value


def _usage(name: str, plugin: type) -> str:
    text = ""
    for key, parameter in inspect.signature(plugin).parameters.items():
        setting = f"{',' if text else ':'}{key.replace('_', '-')}={key.upper()}"
        text += setting if parameter.default is parameter.empty else f"[{setting}]"
    return name + text
