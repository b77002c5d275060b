"""`produce` and `consume` as the parsers of a pipeline file's nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from ..outcome import BadUsage
from ..runner import file
from ..runner.hosts import Placement, share_of
from ..runner.pipeline import Pipeline
from ..sources.producer import SourceRequest
from ..stages.plans import StageRequest
from .consume import consume, stage_request
from .produce import produce, source_request


def read_pipeline(
    path: Path, device: str | None, text: str | None = None, placement: Placement | None = None
) -> Pipeline:
    """All of it, for one machine, or with `placement` one host's share."""
    pipeline = read_all_hosts(path, device, text)
    if placement is not None:
        pipeline = share_of(pipeline, placement)
    file.check_it_fits_one_host(pipeline)
    return pipeline


def read_all_hosts(path: Path, device: str | None, text: str | None = None) -> Pipeline:
    """It may be more than one machine could run."""
    return file.parse(path, file.read_text(path) if text is None else text, _Commands(), device)


class _Commands:
    def __init__(self) -> None:
        app = typer.Typer(add_completion=False)  # Its own, so that no variable steers a node.
        for command in (produce, consume):
            app.command()(command)
        group: Any = typer.main.get_command(app)
        self._commands = group.commands

    def options_of(self, command: str) -> dict[str, str]:
        return {
            each.name: "flag" if each.is_flag else "repeated" if each.multiple else "value"
            for each in self._commands[command].params
            if each.param_type_name == "option"
        }

    def source(self, arguments: list[str], settings: dict[str, Any]) -> SourceRequest:
        with self._parsed("produce", arguments) as context:
            request = source_request(context.params)
        return replace(request, options=request.options | {"set": settings or None})

    def stage(self, arguments: list[str], settings: dict[str, Any]) -> StageRequest:
        with self._parsed("consume", arguments) as context:
            return stage_request(context, settings)

    @contextmanager
    def _parsed(self, command: str, arguments: list[str]) -> Iterator[Any]:
        try:
            with self._commands[command].make_context(command, arguments) as context:
                yield context
        except typer.TyperException as error:
            raise BadUsage(error.format_message()) from None
