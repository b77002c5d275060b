"""A pipeline as Kubernetes manifests: a pod for each host, with `ipcpipe run` in it."""

from .objects import objects_of
from .plan import Plan
from .yaml_text import as_yaml

_HEADING = (
    "# Written by `ipcpipe export kubernetes`. Change the pipeline file, and export it again.\n"
)


def manifests(plan: Plan) -> str:
    return _HEADING + as_yaml(objects_of(plan))
