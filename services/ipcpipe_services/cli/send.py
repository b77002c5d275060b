"""`ipcpipe send`."""

from contextlib import closing
from typing import Annotated

import typer

from ..options import Options
from ..outcome import BadUsage, Outcome
from ..stopping import Stop
from . import options
from . import source_options as about
from .options import Json
from .running import run_command


def send(
    address: Annotated[
        str,
        typer.Argument(metavar="ADDRESS", help="udp://HOST:PORT, or a range: udp://HOST:5000-5003"),
    ],
    source: Annotated[list[str], about.source("tone, pattern, a file or -.")],
    framing: about.Framing = None,
    payload_bytes: Annotated[
        int | None, options.size("Of samples in each packet. By default 1024.")
    ] = None,
    heap_bytes: Annotated[
        int | None, options.size("Of samples in each SPEAD heap. By default one packet's.")
    ] = None,
    bits: Annotated[
        int | None, typer.Option(min=1, max=8, help="Of each VDIF code: 1, 2, 4 or 8.")
    ] = None,
    vtp: Annotated[
        bool, typer.Option("--vtp", help="Number the VDIF frames, as VTP does.")
    ] = False,
    packets: Annotated[int | None, typer.Option(min=0, help="End after this many.")] = None,
    bytes_per_second: Annotated[
        int | None, options.size("Of samples. By default the sample rate's, if that is known.")
    ] = None,
    loss: Annotated[
        float, typer.Option(metavar="P", help="Withhold each packet with this chance, from 0 to 1.")
    ] = 0.0,
    reorder: Annotated[
        int, typer.Option(min=0, metavar="STEPS", help="Delay each packet by up to this many.")
    ] = 0,
    skew: Annotated[
        int,
        typer.Option(min=0, metavar="STEPS", help="Send the last input this far behind the first."),
    ] = 0,
    seed: Annotated[int, typer.Option(min=0, help="For --loss and --reorder.")] = 0,
    format: about.Format = None,
    channels: about.Channels = None,
    sample_rate: about.SampleRate = None,
    start_time: about.StartTime = None,
    file_format: about.FileFormat = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="A capture's destination port.")
    ] = None,
    json: Json = False,
) -> None:
    """Send a source as paced UDP packets, to try a set-up."""
    from ..net import sender
    from ..net.address import Address
    from ..net.framings import make_framing
    from ..net.framings.packing import Wrapping
    from ..net.rehearsal import Faults
    from ..sources import open_source

    def run(stop: Stop) -> Outcome:
        spec = about.one_source(source)
        if not 0 <= loss <= 1:
            raise BadUsage("--loss is a chance from 0 to 1, such as 0.01.")
        plan = sender.Plan(
            Address.parse_several(address),
            make_framing(framing),
            Wrapping(payload_bytes, heap_bytes, bits, vtp),
            packets,
            bytes_per_second,
            Faults(loss, reorder, skew, seed),
        )
        if start_time is not None and not plan.framing.sends_time:
            raise BadUsage("these packets carry no time. Leave out --start-time.")
        given = Options(
            format=format,
            channels=channels,
            sample_rate=sample_rate,
            start_time=about.start_time_of(start_time),
            file_format=file_format,
            port=port,
        )
        try:
            opened = open_source(spec, given, stop)
        except InterruptedError:
            return Outcome(sender.NOTHING_SENT)
        with closing(opened):
            return sender.send(opened, plan, stop)

    run_command(json, run)
