"""YAML in which every string is still that string when Kubernetes reads it."""

import re
from typing import Any

import yaml

# PyYAML would leave y, n, 1e3 and 0o7 bare, and Kubernetes reads those as booleans and numbers.
_MIGHT_BE_MISREAD = re.compile(r"[yYnN]|[-+]?[.0-9][-+.0-9a-fA-FoOxX_]*")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else '"' if _MIGHT_BE_MISREAD.fullmatch(text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(objects: list[dict[str, Any]]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, explicit_start=True)
