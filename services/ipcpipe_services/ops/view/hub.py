"""Sharing one survey, and one reader for each ring, among the open pages.

A page asks for each delivery, once it has drawn the last. Until then only the newest frame and the
newest survey wait for it, so nothing piles up behind a slow one.
"""

import asyncio
import json
import time
from contextlib import suppress
from functools import partial

from .survey import Survey
from .tap import Tap

_SURVEY_SECONDS = 0.25
_SURVEYS_PER_MESSAGE = 2
_ATTENTION_SECONDS = 5.0  # A page that has not asked for this long is not watching.


class Page:
    def __init__(self) -> None:
        self.ring: str | None = None
        self.channel = 0
        self.survey: str | None = None
        self.frame: bytes | None = None
        self._served_at = time.monotonic()
        self._has_asked, self._had_a_frame = False, True
        self.changed = asyncio.Event()

    @property
    def is_watching(self) -> bool:
        return self._has_asked or time.monotonic() - self._served_at < _ATTENTION_SECONDS

    def ask(self) -> None:
        self._has_asked = True
        self.changed.set()

    async def next_message(self) -> str | bytes:
        while not (self._has_asked and (message := self.survey or self.frame)):
            self.changed.clear()
            await self.changed.wait()
        # With both waiting they take turns, or a slow page would get nothing but surveys.
        if self.frame and not (self.survey and self._had_a_frame):
            message, self.frame = self.frame, None
        else:
            self.survey = None
        self._had_a_frame = isinstance(message, bytes)
        self._has_asked, self._served_at = False, time.monotonic()
        return message


class Hub:
    def __init__(self) -> None:
        self.pages: set[Page] = set()
        self._taps: dict[str, Tap] = {}
        self._frames: dict[str, dict[int, bytes]] = {}  # The newest, for a page that comes later.
        self._survey = Survey()
        self._is_watched = asyncio.Event()

    def choose(self, page: Page, ring: str | None, channel: int) -> None:
        page.ring, page.channel = ring, channel
        page.frame = self._frames.get(ring or "", {}).get(channel)
        page.changed.set()
        self.update()

    def update(self) -> None:
        """Read just the rings that someone is watching."""
        watching = [page for page in self.pages if page.is_watching]
        wanted = {page.ring for page in watching if page.ring is not None}
        for ring in self._taps.keys() - wanted:
            self._taps.pop(ring).close()
            self._frames.pop(ring, None)
        for ring in wanted:
            channels = frozenset(page.channel for page in watching if page.ring == ring)
            if ring in self._taps:
                self._taps[ring].channels = channels
            else:
                deliver = partial(self._post, asyncio.get_running_loop(), ring)
                self._taps[ring] = Tap(ring, channels, deliver)
        if watching:
            self._is_watched.set()
        else:
            self._is_watched.clear()

    async def run(self) -> None:
        try:
            while True:
                if not self._is_watched.is_set():
                    await self._is_watched.wait()
                    self._survey.resume()
                self._announce(await asyncio.to_thread(self._survey.look))
                for _ in range(_SURVEYS_PER_MESSAGE - 1):
                    await asyncio.sleep(_SURVEY_SECONDS)
                    await asyncio.to_thread(self._survey.look)
                await asyncio.sleep(_SURVEY_SECONDS)
                self.update()
        finally:
            for tap in self._taps.values():
                tap.close()
            for tap in self._taps.values():
                tap.join()

    def _announce(self, survey: dict[str, object]) -> None:
        message = json.dumps(survey | {"time": time.time()})
        for page in self.pages:
            page.survey = message
            page.changed.set()

    def _post(self, loop: asyncio.AbstractEventLoop, ring: str, frames: dict[int, bytes]) -> None:
        with suppress(RuntimeError):  # The server has stopped.
            loop.call_soon_threadsafe(self._share, ring, frames)

    def _share(self, ring: str, frames: dict[int, bytes]) -> None:
        if ring in self._taps:
            self._frames[ring] = frames
        for page in self.pages:
            if page.ring == ring and page.channel in frames:
                page.frame = frames[page.channel]
                page.changed.set()
