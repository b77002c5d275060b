"""A running `ipcpipe view`, and a client that talks to it as its page does."""

import asyncio
import json
import re
import struct
import time

import aiohttp
import numpy as np

import ipcpipe

PATIENCE = 30


def url_of(process):
    """Waits until the server says where it listens."""
    said = b""
    for line in process.stderr:
        said += line
        if match := re.search(rb"the page is at (\S+)", line):
            return match[1].decode()
    raise AssertionError(f"the server ended: {said.decode()}")


def viewers_of(ring):
    return [reader for reader in ipcpipe.status(ring).readers if reader.label == "view"]


class Client:
    """It asks for one message at a time. A survey is a dict with "rings", and a frame has none."""

    def __init__(self, url, ring=None, channel=0, **headers):
        self._runner, self._has_asked = asyncio.Runner(), False
        self._session = self._runner.run(self._open_session())
        try:
            self._socket = self._runner.run(self._connect(f"{url}live", headers))
        except BaseException:
            self._close_session()
            raise
        self.choose(ring, channel)

    async def _open_session(self):
        return aiohttp.ClientSession()

    async def _connect(self, url, headers):
        return await self._session.ws_connect(url, headers=headers)

    def say(self, text):
        self._runner.run(self._socket.send_str(text))

    def choose(self, ring, channel=0):
        self.say(json.dumps({"ring": ring, "channel": channel}))

    def next(self, timeout=PATIENCE):
        if not self._has_asked:
            self.say("next")
            self._has_asked = True
        return self.receive(timeout)

    def receive(self, timeout=PATIENCE):
        """Without asking. Raises ConnectionError with the server's reason, if it hangs up."""
        message = self._runner.run(self._socket.receive(timeout))
        self._has_asked = False
        if message.type == aiohttp.WSMsgType.TEXT:
            return json.loads(message.data)
        if message.type != aiohttp.WSMsgType.BINARY:
            raise ConnectionError(message.extra)
        (length,) = struct.unpack_from("<I", message.data)
        frame = json.loads(message.data[4 : 4 + length])
        dtype = "<f4" if frame["kind"] == "lines" else "u1"
        return frame | {"data": np.frombuffer(message.data, dtype, offset=4 + length)}

    def until(self, is_wanted):
        deadline = time.monotonic() + PATIENCE
        while not is_wanted(message := self.next()):
            assert time.monotonic() < deadline, "it never came"
        return message

    def frame(self):
        return self.until(lambda message: "kind" in message)

    def close(self):
        self._runner.run(self._socket.close())
        self._close_session()

    def _close_session(self):
        self._runner.run(self._session.close())
        self._runner.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def peak_of(header, values):
    """Where on its axis the newest line of a frame is strongest."""
    bins = header["bins"]
    place = (np.nanargmax(values[-bins:]) + 0.5) / bins
    return header["low"] + place * (header["high"] - header["low"])


def tone(rows, cycles_per_sample):
    return np.exp(2j * np.pi * cycles_per_sample * np.arange(rows)).astype("complex64")
