"""From what the user asked of `consume` to a stage that is ready to run."""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ipcpipe

from ..engine.inlet import Seat
from ..engine.plan import BuiltIn, Plan, Transform
from ..formats.template import Template
from ..outcome import BadUsage
from . import STAGES, check_settings, find_stage, make_stage


@dataclass(frozen=True)
class StageRequest:
    stage: str
    seat: Seat  # But for `lookahead` and `batch`, which the stage may have set.
    flags: dict[str, Any]
    settings: dict[str, Any]
    to: str | None = None
    lookahead: int | None = None
    batch: int | None = None
    decimation: float | None = None
    slots: int | None = None
    readers: int | None = None

    @property
    def is_built_in(self) -> bool:
        return self.stage in STAGES.table

    @property
    def is_a_known_sink(self) -> bool:
        """Whether a user's stage is one shows only when it starts."""
        return self.is_built_in and not issubclass(find_stage(self.stage), Transform)


def make_plan(request: StageRequest, *, is_restarted: bool = False) -> Plan:
    name, target = request.stage, find_stage(request.stage)
    if request.is_built_in:
        _check_built_in(request)
    if request.to is None:
        for option in ("decimation", "slots", "readers"):
            if getattr(request, option) is not None:
                raise BadUsage(f"--{option} is for a stage's output. Give --to, or leave it out.")
    settings = check_settings(name, target, request.flags, request.settings)
    if is_restarted and request.is_built_in and settings.get("output"):
        settings |= {"output": _next_file(settings["output"]), "overwrite": False}
    stage = make_stage(name, target, settings, has_output=request.to is not None)
    readers = 1 if request.readers is None else request.readers
    seat = _seat_for(request, stage)
    plan = Plan(name, stage, seat, request.to, request.decimation, request.slots, readers)
    plan.declared_decimation(None)
    return plan


def _check_built_in(request: StageRequest) -> None:
    for option in ("lookahead", "decimation"):
        if getattr(request, option) is not None:
            raise BadUsage(
                f"only a stage of your own has a use for --{option}. Leave out --{option}."
            )
    if not request.is_a_known_sink:
        if request.to is None:
            raise BadUsage(
                f"stage {request.stage} has an output. Give --to the name of a ring for it."
            )
    elif request.batch not in (None, 1):
        raise BadUsage(
            "only a stage of your own can take batches, or one with an output. Leave out --batch."
        )
    elif request.to is not None:
        raise BadUsage(f"stage {request.stage} is a sink, with no use for --to. Leave out --to.")


def _seat_for(request: StageRequest, stage: ipcpipe.Stage) -> Seat:
    device = request.seat.device
    if isinstance(stage, BuiltIn) and stage.device == "cpu" and device not in ("auto", "cpu"):
        raise BadUsage(
            f"stage {request.stage} reads every ring on the CPU. Leave out --device {device}."
        )
    catches_up = isinstance(stage, BuiltIn) and stage.catches_up
    return replace(
        request.seat,
        device=stage.device if device == "auto" else device,
        lookahead=stage.lookahead if request.lookahead is None else request.lookahead,
        batch=None if catches_up else request.batch or stage.batch,
    )


def _next_file(path: Path) -> Path:
    """What the last start wrote must stay. A name with {time} or {index} moves on by itself."""
    template = Template(path)
    if template.varies:
        return path
    taken = {each.with_suffix("").name for each in path.parent.iterdir()}
    names = (template.fill(0, None, repeat) for repeat in itertools.count())
    return next(each for each in names if each.with_suffix("").name not in taken)
