"""`ipcpipe produce`."""

from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ..node import Node
from ..outcome import BadUsage
from ..user_code import parse_settings
from . import options
from . import source_options as about
from .options import MAX_READERS, Device, Json, Ring, Slots
from .running import run_command

if TYPE_CHECKING:
    from ..sources.producer import SourceRequest


def produce(
    context: typer.Context,
    ring: Ring,
    source: Annotated[
        list[str],
        about.source(
            "tone, pattern, a file, -, module:generator, or udp, ring, zmq or "
            "rtl_tcp://HOST:PORT. UDP may be repeated, and takes ranges."
        ),
    ],
    device: Device = "auto",
    readers: Annotated[
        int | None,
        typer.Option(
            min=0, max=MAX_READERS, help="Wait for this many. For a file or -, 1; else 0."
        ),
    ] = None,
    block_bytes: Annotated[
        int | None,
        options.size("Rounded down to whole rows. By default 1MiB, or more for several inputs."),
    ] = None,
    slots: Slots = None,
    blocks: Annotated[int | None, typer.Option(min=0, help="End after this many.")] = None,
    bytes_per_second: Annotated[int | None, options.size("Go no faster than this.")] = None,
    drain_timeout: Annotated[float, options.seconds("For readers, after a stop signal.")] = 5.0,
    when_full: Annotated[
        Literal["wait", "drop"] | None,
        typer.Option(help="What a pipe or a connection does when the ring is full."),
    ] = None,
    format: about.Format = None,
    channels: about.Channels = None,
    shape: Annotated[
        str | None, typer.Option(metavar="N,N,...", help="Each row is a frame, such as 480,640,3.")
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Of a frame's numbers, such as uint8.")
    ] = None,
    sample_rate: about.SampleRate = None,
    frequency: about.Frequency = None,
    start_time: about.StartTime = None,
    metadata: about.Metadata = None,
    file_format: about.FileFormat = None,
    flush_after: Annotated[
        float | None, options.seconds("Send a slow input's partial block. By default 0.1.")
    ] = None,
    framing: about.Framing = None,
    layout: Annotated[
        Literal["samples", "packets"] | None,
        typer.Option(help="Inputs as channels, or each payload whole, which needs no copy."),
    ] = None,
    cpus: Annotated[
        str | None, typer.Option(metavar="N,N-N", help="UDP: a core for each socket's thread.")
    ] = None,
    idle_timeout: Annotated[
        float | None, options.seconds("A socket: end after this silence.")
    ] = None,
    connect_timeout: Annotated[
        float | None,
        options.seconds("A connection: wait for its sender. By default 5, or for ring:// 30."),
    ] = None,
    gain: Annotated[
        str | None, typer.Option(metavar="DB", help="rtl_tcp: the tuner's gain, or auto.")
    ] = None,
    reorder_window: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=65536,
            help="Repair this many packets, or steps, out of order. By default 64.",
        ),
    ] = None,
    socket_bytes: Annotated[
        int | None, options.size("UDP: the buffer to ask for. By default 128MiB.")
    ] = None,
    gro: Annotated[
        bool,
        typer.Option("--gro", help="UDP: faster for small packets; kernel_drops counts bundles."),
    ] = False,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="A capture's destination port.")
    ] = None,
    keys: options.Keys = None,
    lossy: Annotated[
        bool, typer.Option("--lossy", help="ring://: skip blocks, and never hold the writer back.")
    ] = False,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="ring://: share the blocks with other hosts.")
    ] = None,
    resume_seconds: Annotated[
        float | None, options.seconds("ring://: keep the seat for less than the server's limit.")
    ] = None,
    set: about.Settings = None,
    json: Json = False,
) -> None:
    """Make a ring and fill it from a source."""
    from ..sources.producer import run_source

    run_command(json, lambda stop: run_source(source_request(context.params), Node(), stop))


def source_request(params: dict[str, Any]) -> "SourceRequest":
    """From the command's options, as they have been parsed."""
    from ..sources.producer import SourceRequest
    from ..sources.ring_life import ProducerOptions

    given = dict(params)
    ring, spec = given.pop("ring"), about.one_source(given.pop("source"))
    ring_options = ProducerOptions(
        **{key.name: given.pop(key.name) for key in fields(ProducerOptions)}
    )
    if ring_options.bytes_per_second and "://" in spec:
        raise BadUsage("a socket cannot be paced. Leave out --bytes-per-second.")
    if ring_options.bytes_per_second and given["when_full"] == "drop":
        raise BadUsage("--bytes-per-second waits, and --when-full drop never does. Give one.")
    del given["json"]
    given |= {
        "start_time": about.start_time_of(given["start_time"]),
        "metadata": about.metadata_of(given["metadata"]) or None,
        "lossy": given["lossy"] or None,
        "keys": given["keys"] and Path(given["keys"]),
        "gro": given["gro"] or None,
        "set": parse_settings(given["set"]) or None,
    }
    return SourceRequest(ring, spec, given, ring_options)
