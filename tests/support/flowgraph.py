"""A GNU Radio flowgraph that counts, for Debian's Python: flowgraph.py push|pub tags|bare PORT.

Row N is the complex number N + 1j. A PUB sink does not wait for its client, so it first sends zeros
until a line on standard input says that they are arriving. The program ends when that input does.
"""

import sys

import numpy as np
import pmt
from gnuradio import blocks, gr, zeromq

ROWS = 100_000


def tag(offset, key, value):
    return gr.tag_utils.python_to_tag((offset, pmt.intern(key), value, pmt.intern("radio")))


kind, tagging, port = sys.argv[1:]
clutter = pmt.to_pmt({"text": "x", "list": [1, 2**40, 1j, None], "taps": np.ones(3, "c8")})
tags = [
    tag(0, "rx_time", pmt.make_tuple(pmt.from_uint64(1_700_000_000), pmt.from_double(0.25))),
    tag(0, "rx_rate", pmt.from_double(1e6)),
    tag(0, "rx_freq", pmt.from_double(100e6)),
    tag(5, "clutter", clutter),
    tag(60_001, "rx_freq", pmt.from_long(101_000_000)),
]
source = blocks.vector_source_c(np.arange(ROWS) + 1j, False, 1, tags)
settings = (gr.sizeof_gr_complex, 1, f"tcp://127.0.0.1:{port}", 100, tagging == "tags", -1)
sink = zeromq.pub_sink(*settings, "iq") if kind == "pub" else zeromq.push_sink(*settings)
graph = gr.top_block()
if kind == "pub":
    throttle = blocks.throttle(gr.sizeof_gr_complex, 1e5)
    graph.connect(blocks.null_source(gr.sizeof_gr_complex), throttle, sink)
    graph.start()
    sys.stdin.readline()
    graph.stop()
    graph.wait()
    graph.disconnect_all()
graph.connect(source, sink)
graph.run()
sys.stdin.read()
