"""`ipcpipe demo`: a producer and a consumer as two processes, with every byte checked.

With `--view`, a small pipeline and the live page.
"""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from ..outcome import Failure, Outcome
from ..stopping import Stop
from ..terminal import errors, log
from .children import Child
from .view import Address, require_server_library, serve, showcase

_BLOCK_BYTES = 4 << 20


def demo(device: str, blocks: int, stop: Stop, reading_device: str = "auto") -> Outcome:
    ring = f"demo-{secrets.token_hex(4)}"
    produce = ["--source", "pattern", "--device", device, "--readers", 1, "--blocks", blocks]
    with (
        Child("produce", ring, *produce, "--block-bytes", _BLOCK_BYTES) as producer,
        Child("consume", ring, "verify", "--device", reading_device) as consumer,
        errors.status("One process sends the test pattern, and another checks every byte"),
    ):
        while not all([producer.has_ended(), consumer.has_ended()]):
            if stop.requested:
                producer.stop()
                consumer.stop()
    for notice in producer.notices():
        if "waiting for readers" not in notice:
            log.warning("%s", notice)
    sent, received = producer.summary(), consumer.summary()
    if not stop.requested and received["bytes"] != sent["bytes"]:
        lost = Failure(f"{sent['bytes']:,} bytes were sent, but {received['bytes']:,} arrived.")
        return Outcome(received, lost)
    return Outcome(received)


def demo_with_view(device: str, port: int, stop: Stop) -> Outcome:
    require_server_library()
    prefix = f"demo-{secrets.token_hex(2)}"
    band, spectra = f"{prefix}-band", f"{prefix}-spectra"
    with ExitStack() as undo:
        radio = undo.enter_context(showcase.create_radio(band, device))
        camera = undo.enter_context(showcase.create_camera(f"{prefix}-camera"))
        stage = ["spectrogram", "--to", spectra, "--nfft", 1024, "--average", 32]
        children = [
            undo.enter_context(Child("consume", band, *stage, "--label", "spectrogram")),
            undo.enter_context(Child("consume", spectra, "null", "--label", "sink")),
        ]
        ended = threading.Event()
        pool = undo.enter_context(ThreadPoolExecutor(1))
        undo.callback(ended.set)
        playing = pool.submit(showcase.play, radio, camera, ended)
        playing.add_done_callback(lambda _: stop.request())
        outcome = serve(Address("127.0.0.1", port), stop, band)
        ended.set()
        playing.result()
        for child in children:
            try:
                child.has_ended(0)
            except Failure as failure:  # Killing one is a fair thing to try, so it ends nothing.
                log.warning("%s", failure)
    return outcome
