"""Where a node will run, as far as its pipeline file and its stage's class tell."""

from ..sources.producer import SourceRequest
from ..stages import find_stage
from ..stages.plans import StageRequest
from .pipeline import NodeSpec, Pipeline


def device_of(pipeline: Pipeline, node: NodeSpec) -> str:
    """It is "auto" if that depends on whether the machine has a GPU."""
    request = node.request
    if isinstance(request, SourceRequest):
        return request.ring_options.device
    if not isinstance(request, StageRequest):
        return "cpu"
    device = request.seat.device
    if device == "auto":
        device = (
            "cuda" if request.seat.mapped else getattr(find_stage(request.stage), "device", "auto")
        )
    return device_of(pipeline, pipeline.nodes[node.inputs[0]]) if device == "auto" else device
