"""The `ipcpipe` command. Each command turns its options into one call."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

import ipcpipe

from . import bench as benchmark
from . import consumer, operator_cli, options, producer, sender
from . import demo as demonstration
from .options import Channels, Device, Format, FramingOption, Json, Ring, SampleRate, Slots
from .outcome import BadUsage, Outcome, totals_summary
from .packets.address import Address
from .packets.framing import Framing
from .running import run_command
from .sources import open_source
from .sources.base import SourceOptions
from .stages import make_stage
from .stages.base import StageOptions
from .stages.spectrum import DEFAULT_NFFT, MAX_NFFT
from .stopping import Stop
from .terminal import say

_SEATS = 64
_SLOTS = 1024

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Its columns cut the names of the variables short.
    context_settings={"auto_envvar_prefix": "IPCPIPE", "help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ipcpipe {ipcpipe.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, allow_from_autoenv=False, help="Print it."
        ),
    ] = False,
) -> None:
    """Named pipes for the GPU. Start with `ipcpipe demo`."""


@app.command()
def demo(
    device: Device = "auto",
    blocks: Annotated[int, typer.Option(min=1, help="How many blocks of 4 MiB to send.")] = 256,
    json: Json = False,
) -> None:
    """Run a producer and a consumer as two processes, and check every byte."""
    run_command(json, lambda stop: demonstration.demo(device, blocks, stop))


@app.command()
def produce(
    ring: Ring,
    source: Annotated[str, typer.Option(help="tone, pattern, a file, - or udp://HOST:PORT.")],
    device: Device = "auto",
    readers: Annotated[
        int | None,
        typer.Option(min=0, max=_SEATS, help="Wait for this many. For a file or -, 1; else 0."),
    ] = None,
    block_bytes: Annotated[int, options.size("Rounded down to whole rows.")] = 1 << 20,
    slots: Slots = None,
    blocks: Annotated[int | None, typer.Option(min=0, help="End after this many.")] = None,
    bytes_per_second: Annotated[int | None, options.size("Go no faster than this.")] = None,
    drain_timeout: Annotated[float, options.seconds("For readers, after a stop signal.")] = 5.0,
    format: Format = None,
    channels: Channels = None,
    sample_rate: SampleRate = None,
    flush_after: Annotated[float, options.seconds("Send a slow input's partial block.")] = 0.1,
    framing: FramingOption = None,
    idle_timeout: Annotated[float | None, options.seconds("UDP: end after this silence.")] = None,
    reorder_window: Annotated[
        int, typer.Option(min=1, max=4096, help="Repair packets this far out of order.")
    ] = 64,
    socket_bytes: Annotated[int, options.size("UDP: the buffer to ask for.")] = 128 << 20,
    gro: Annotated[
        bool,
        typer.Option("--gro", help="UDP: faster for small packets; kernel_drops counts bundles."),
    ] = False,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="A capture's destination port.")
    ] = None,
    json: Json = False,
) -> None:
    """Make a ring and fill it from a source."""

    def run(stop: Stop) -> Outcome:
        ring_options = producer.ProducerOptions(
            device, readers, block_bytes, slots, blocks, bytes_per_second, drain_timeout
        )
        if bytes_per_second and "://" in source:
            raise BadUsage("a socket cannot be paced. Leave out --bytes-per-second.")
        source_options = SourceOptions(
            format=format,
            channels=channels,
            sample_rate=sample_rate,
            flush_after=flush_after,
            framing=framing,
            idle_timeout=idle_timeout,
            reorder_window=reorder_window,
            socket_bytes=min(socket_bytes, 2**30 - 1),
            gro=gro,
            port=port,
        )
        try:
            opened = open_source(source, source_options, stop)
        except InterruptedError:
            return Outcome(totals_summary(None, ipcpipe.Totals(), 0.0))
        with closing(opened):
            return producer.produce(ring, opened, ring_options, stop)

    run_command(json, run)


@app.command()
def send(
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="udp://HOST:PORT")],
    source: Annotated[str, typer.Option(help="tone, pattern, a file or -.")],
    framing: FramingOption = None,
    payload_bytes: Annotated[int, options.size("Of samples in each packet.")] = 1024,
    packets: Annotated[int | None, typer.Option(min=0, help="End after this many.")] = None,
    bytes_per_second: Annotated[
        int | None, options.size("Of samples. By default the sample rate's, if that is known.")
    ] = None,
    format: Format = None,
    channels: Channels = None,
    sample_rate: SampleRate = None,
    json: Json = False,
) -> None:
    """Send a source as paced UDP packets, to try a set-up."""

    def run(stop: Stop) -> Outcome:
        target, wrapping = Address.parse(address), framing or Framing()
        with closing(open_source(source, SourceOptions(format, channels, sample_rate))) as opened:
            return sender.send(
                target, opened, wrapping, payload_bytes, packets, bytes_per_second, stop
            )

    run_command(json, run)


@app.command()
def consume(
    ring: Ring,
    stage: Annotated[
        str,
        typer.Argument(metavar="STAGE", help="verify, spectrum, record, null or module:callable."),
    ],
    device: Device = "auto",
    timeout: Annotated[float | None, options.seconds("For the ring to appear.")] = None,
    label: Annotated[str | None, typer.Option(help="This reader's name in messages.")] = None,
    lossy: Annotated[bool, typer.Option("--lossy", help="Never hold the writer back.")] = False,
    reconnect: Annotated[
        bool, typer.Option("--reconnect", help="Go on with the writer's successor.")
    ] = False,
    output: Annotated[Path | None, typer.Option(help="A .npz, .png or .sigmf-data file.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output.")] = False,
    nfft: Annotated[
        int | None,
        typer.Option(min=2, max=MAX_NFFT, help=f"spectrum: bins. By default {DEFAULT_NFFT}."),
    ] = None,
    interval: Annotated[
        float | None, options.positive("SECONDS", "spectrum: replace the output this often.")
    ] = None,
    batch: Annotated[
        int, typer.Option(min=1, max=_SLOTS, help="module:callable: up to this many blocks as one.")
    ] = 1,
    json: Json = False,
) -> None:
    """Attach to a ring and drain it through a stage."""

    def run(stop: Stop) -> Outcome:
        if batch > 1 and ":" not in stage:
            raise BadUsage("only a stage of your own can take batches. Leave out --batch.")
        made = make_stage(stage, StageOptions(output, overwrite, nfft, interval))
        name = stage[:100] if label is None else label
        seat = consumer.ConsumerOptions(device, timeout, name, lossy, reconnect, batch)
        return consumer.consume(ring, made, seat, stop)

    run_command(json, run)


@app.command()
def bench(
    device: Device = "auto",
    block_bytes: Annotated[
        list[int] | None, options.size("Repeat it for more. By default 1MiB and 16MiB.")
    ] = None,
    readers: Annotated[
        list[int] | None, typer.Option(min=1, max=_SEATS, help="Repeat it. By default 1 and 4.")
    ] = None,
    slots: Slots = None,
    seconds: Annotated[float, options.positive("SECONDS", "For each measurement.")] = 2.0,
    batch: Annotated[
        int, typer.Option(min=1, max=_SLOTS, help="Up to this many blocks a call, at both ends.")
    ] = 1,
    json: Json = False,
) -> None:
    """Measure throughput to other processes' kernels, beside a bare copy."""
    sizes, counts = block_bytes or [1 << 20, 16 << 20], readers or [1, 4]
    plan = benchmark.Plan(sizes, counts, slots, seconds, batch)
    run_command(json, lambda stop: benchmark.bench(device, plan, stop))


for _command in operator_cli.COMMANDS:
    app.command()(_command)


def run_command_line() -> None:
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="ipcpipe", standalone_mode=False)
    except typer.TyperException as error:
        say(f"{error.format_message().rstrip('.')}. See --help.")
        status = error.exit_code
    sys.exit(status)
