"""`ipcpipe consume`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..engine.inlet import Seat
from ..engine.loop import StageRun
from ..engine.turns import run_alone
from ..node import Node
from ..outcome import BadUsage, Outcome
from ..stages import DEFAULT_AVERAGE, DEFAULT_NFFT, MAX_AVERAGE, MAX_NFFT, STAGES
from ..stages.plans import StageRequest, make_plan
from ..stopping import Stop
from ..user_code import parse_settings
from . import options
from . import source_options as about
from .options import MAX_READERS, MAX_SLOTS, Device, Json, Ring, Slots
from .running import run_command

_OF_THE_SEAT = ("ring", "device", "timeout", "lossy", "latest", "mapped", "reconnect", "group")
_OF_THE_RUN = ("to", "lookahead", "batch", "decimation", "slots", "readers")
_SETTINGS = (
    *("output", "overwrite", "split_seconds", "split_bytes", "keep_bytes"),
    *("nfft", "average", "interval", "triggers", "before", "after", "history"),
)


def consume(
    context: typer.Context,
    ring: Ring,
    stage: Annotated[
        str,
        typer.Argument(
            metavar="STAGE",
            help="verify, spectrum, spectrogram, unpack, record, dump, cat, null or module:name.",
        ),
    ],
    device: Device = "auto",
    timeout: Annotated[float | None, options.seconds("For the ring to appear.")] = None,
    label: Annotated[str | None, typer.Option(help="This reader's name in messages.")] = None,
    lossy: Annotated[bool, typer.Option("--lossy", help="Never hold the writer back.")] = False,
    latest: Annotated[
        bool, typer.Option("--latest", help="As --lossy, and always take the newest block.")
    ] = False,
    mapped: Annotated[
        bool, typer.Option("--mapped", help="Have kernels read small blocks in host memory.")
    ] = False,
    reconnect: Annotated[
        bool, typer.Option("--reconnect", help="Go on with the writer's successor.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            help="spectrum: .npz or .png. record, dump: .sigmf-data, .dada, .fil, .wav, .npy, .raw."
        ),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output.")] = False,
    split_seconds: Annotated[
        float | None, options.positive("SECONDS", "record: start a new file this often.")
    ] = None,
    split_bytes: Annotated[
        int | None, options.size("record: start a new file after this many bytes of samples.")
    ] = None,
    keep_bytes: Annotated[
        int | None, options.size("record: delete its oldest files to stay within this.")
    ] = None,
    nfft: Annotated[
        int | None,
        typer.Option(
            min=2, max=MAX_NFFT, help=f"spectrum, spectrogram: bins. By default {DEFAULT_NFFT}."
        ),
    ] = None,
    average: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_AVERAGE,
            help=f"spectrogram: segments in a row. By default {DEFAULT_AVERAGE}.",
        ),
    ] = None,
    interval: Annotated[
        float | None, options.positive("SECONDS", "spectrum: replace the output this often.")
    ] = None,
    triggers: Annotated[
        str | None, typer.Option(metavar="RING", help="dump: a ring of int64 times, in ns.")
    ] = None,
    before: Annotated[float | None, options.seconds("dump: keep this before a trigger.")] = None,
    after: Annotated[float | None, options.seconds("dump: keep this after a trigger.")] = None,
    history: Annotated[
        float | None, options.positive("SECONDS", "dump: remember. By default the window and 5.")
    ] = None,
    to: Annotated[
        str | None, typer.Option(metavar="RING", help="Publish the stage's results there.")
    ] = None,
    set: about.Settings = None,
    decimation: Annotated[
        float | None, options.positive("N", "Your stage's rows in for each row out.")
    ] = None,
    slots: Slots = None,
    readers: Annotated[
        int | None,
        typer.Option(min=0, max=MAX_READERS, help="Of --to: wait for them. By default 1."),
    ] = None,
    lookahead: Annotated[
        int | None, typer.Option(min=0, help="Your stage also gets these rows of the next block.")
    ] = None,
    batch: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_SLOTS, help="Your stage gets up to this many blocks as one."),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="Share the blocks with others of this name.")
    ] = None,
    grace: Annotated[
        float | None, options.seconds("Keep the group's place after its last member dies.")
    ] = None,
    clean_stdout: Annotated[
        bool, typer.Option("--clean-stdout", help="Leave standard output to the stage.")
    ] = False,
    json: Json = False,
) -> None:
    """Attach to a ring and drain it through a stage."""

    def run(stop: Stop) -> Outcome:
        if to == ring:
            raise BadUsage(f"a stage cannot write ring {ring!r}, which it reads. Change --to.")
        return run_alone(StageRun(make_plan(stage_request(context)), Node(), stop).run())

    run_command(json, run, clean_stdout=clean_stdout or stage == "cat")


def stage_request(context: Any, settings: dict[str, Any] | None = None) -> StageRequest:
    """From the command's options, as they have been parsed."""
    given = context.params
    stage, settings = given["stage"], dict(settings or parse_settings(given["set"]))
    flags = {
        key: given[key] for key in _SETTINGS if given[key] is not None and given[key] is not False
    }
    if stage in STAGES.table:  # Its settings are options, and get those options' checks.
        for option in context.command.params:
            if option.name in _SETTINGS and option.name in settings:
                try:
                    flags[option.name] = option.process_value(
                        context, str(settings.pop(option.name))
                    )
                except typer.TyperException as error:
                    raise BadUsage(error.format_message()) from None
    if "output" in flags:
        flags["output"] = Path(flags["output"])
    seat = Seat(
        **{key: given[key] for key in _OF_THE_SEAT},
        label=stage[:100] if given["label"] is None else given["label"],
        grace=given["grace"] or 0.0,
    )
    return StageRequest(stage, seat, flags, settings, **{key: given[key] for key in _OF_THE_RUN})
