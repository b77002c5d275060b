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
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="udp://HOST:PORT")],
    source: Annotated[list[str], about.source("tone, pattern, a file or -.")],
    framing: about.Framing = None,
    payload_bytes: Annotated[int, options.size("Of samples in each packet.")] = 1024,
    packets: Annotated[int | None, typer.Option(min=0, help="End after this many.")] = None,
    bytes_per_second: Annotated[
        int | None, options.size("Of samples. By default the sample rate's, if that is known.")
    ] = None,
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
    from ..sources import open_source

    def run(stop: Stop) -> Outcome:
        spec = about.one_source(source)
        plan = sender.Plan(
            Address.parse(address), make_framing(framing), payload_bytes, packets, bytes_per_second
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
