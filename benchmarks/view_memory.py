"""Ten pages of `ipcpipe view`, open for ten minutes in headless Chromium. Fails if memory grows."""

import argparse
import re
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from tests.support.browser import chromium_path, launch
from tests.support.view import url_of

# The rings of `demo --view`, and how many of each ten pages show them.
SHOWN = ["band"] * 7 + ["spectra"] * 2 + ["camera"]
READINGS, SETTLING_READINGS = 20, 4
MOST_GROWTH = 0.05
COUNT_FRAMES = """
window.framesSeen = 0;
window.WebSocket = class extends WebSocket {
  constructor(url) {
    super(url);
    this.addEventListener("message", ({ data }) => (framesSeen += typeof data !== "string"));
  }
};
"""


def start(stack: ExitStack, *arguments: str) -> tuple[int, str]:
    command = [sys.executable, "-m", "ipcpipe", *arguments, "--port", "0"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    process = stack.enter_context(subprocess.Popen(command, **pipes))
    stack.callback(process.terminate)
    return process.pid, url_of(process)


def megabytes(pids: list[int]) -> float:
    """Their own memory, without the files that they map, which the kernel takes back at will."""
    total = 0
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):  # A helper of the browser has ended.
            text = Path(f"/proc/{pid}/smaps_rollup").read_text()
            total += sum(map(int, re.findall(r"^Pss_(?:Anon|Shmem): +(\d+)", text, re.MULTILINE)))
    return total * 1024 / 1e6


def readings_of(pages: int, minutes: float) -> list[dict[str, float]]:
    with ExitStack() as stack:
        # The demo only makes the rings, so that the server that is measured does nothing else.
        _, demo_url = start(stack, "demo", "--view", "--device", "cpu")
        prefix = demo_url.partition("#")[2].removesuffix("band")
        server, url = start(stack, "view")
        browser = launch(stack.enter_context(sync_playwright()))
        stack.callback(browser.close)
        context = browser.new_context(viewport={"width": 1280, "height": 720})
        context.add_init_script(COUNT_FRAMES)
        tabs = [context.new_page() for _ in range(pages)]
        for index, tab in enumerate(tabs):
            tab.goto(f"{url}#{prefix}{SHOWN[index % len(SHOWN)]}", timeout=120_000)
        inspector = browser.new_browser_cdp_session()
        sessions = [context.new_cdp_session(tab) for tab in tabs]
        readings, started = [], time.monotonic()
        for step in range(1, READINGS + 1):
            due = started + step * minutes * 60 / READINGS
            tabs[0].wait_for_timeout(max(0, due - time.monotonic()) * 1000)
            for session in sessions:  # Or garbage, which comes and goes, would hide a leak.
                session.send("HeapProfiler.collectGarbage")
            heaps = [session.send("Runtime.getHeapUsage") for session in sessions]
            processes = inspector.send("SystemInfo.getProcessInfo")["processInfo"]
            reading = {
                "minutes": (time.monotonic() - started) / 60,
                "server": megabytes([server]),
                "browser": megabytes([each["id"] for each in processes]),
                "scripts": sum(heap["usedSize"] for heap in heaps) / 1e6,
                "frames": min(tab.evaluate("framesSeen") for tab in tabs),
            }
            line = "{minutes:4.1f} min: server {server:.1f} MB, browser {browser:.0f} MB"
            line += " (scripts' heaps {scripts:.1f} MB), at least {frames:,} frames a page"
            print(line.format(**reading), flush=True)
            readings.append(reading)
    return readings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=10)
    parser.add_argument("--minutes", type=float, default=10)
    given = parser.parse_args()
    if chromium_path() is None:
        sys.exit("this needs Chromium. Install it: apt-get install chromium")
    readings = readings_of(given.pages, given.minutes)[SETTLING_READINGS:]
    early, late = readings[:5], readings[-5:]
    problems = ["a page got no frames"] * (late[-1]["frames"] == late[0]["frames"])
    for who in ("server", "browser"):
        before, after = (median(each[who] for each in part) for part in (early, late))
        print(f"{who}: {before:.1f} MB early, {after:.1f} MB late, {after / before - 1:+.1%}")
        problems += [f"the {who}'s memory grew"] * (after > before * (1 + MOST_GROWTH))
    sys.exit("; ".join(problems) or None)


if __name__ == "__main__":
    main()
