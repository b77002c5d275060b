"""Recording a stream in this process, and judging SigMF."""

import json
from concurrent.futures import ThreadPoolExecutor

import sigmf

import ipcpipe
from ipcpipe_services.stages.record import Record


def drive(stage, reader):
    """A sink's calls, as `consume` makes them."""
    stage.reader, stage.stopped = reader, True
    stage.start(ipcpipe.Spec(reader.shape, reader.dtype, reader.metadata))
    try:
        for block in reader:
            stage.process(block, None)
    finally:
        stage.finish()


def record(name, output, send, shape=(8,), dtype="int16", metadata=None, **options):
    """`send` is given the writer, on a thread of its own. Returns the summary."""
    stage = Record(output, **options)

    def write():
        with writer:
            send(writer)

    writer = ipcpipe.create(name, shape, dtype, slots=16, metadata=metadata, device="cpu")
    with ThreadPoolExecutor(1) as thread:
        with ipcpipe.attach(name, batch=4) as reader:
            sending = thread.submit(write)
            drive(stage, reader)
        sending.result()
    return stage.summary


def judged(path):
    opened = sigmf.fromfile(path)
    opened.validate()
    sigmf.validate.validate(json.loads(path.with_suffix(".sigmf-meta").read_text()))
    return opened
