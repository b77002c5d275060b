"""Headless Chromium, and a running `ipcpipe view`."""

import re
import shutil

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


def chromium_path():
    return shutil.which("chromium") or shutil.which("chromium-browser")


def launch(playwright):
    return playwright.chromium.launch(executable_path=chromium_path(), args=QUIET)


def url_of(process):
    """Waits until the server says where it listens."""
    said = b""
    for line in process.stderr:
        said += line
        if match := re.search(rb"the page is at (\S+)", line):
            return match[1].decode()
    raise AssertionError(f"the server ended: {said.decode()}")
