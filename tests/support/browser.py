"""Headless Chromium."""

import shutil

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


def chromium_path():
    return shutil.which("chromium") or shutil.which("chromium-browser")


def launch(playwright):
    return playwright.chromium.launch(executable_path=chromium_path(), args=QUIET)
