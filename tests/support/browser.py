"""Headless Chromium, driven by Playwright."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import require

# Browsers treat localhost as secure, so a test of plain HTTP needs another name for it.
PLAIN_HOST = "plain.test"
ARGUMENTS = ["--disable-gpu", "--disable-quic", f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1"]


@contextmanager
def chromium():
    """Give a Playwright Browser that runs the system's Chromium."""
    program = require("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=ARGUMENTS)
        try:
            yield browser
        finally:
            browser.close()
