"""Headless Chromium, kept off the network."""

import contextlib
import os
import shutil

import pytest

CHROMIUM, DRIVER = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
needs_browser = pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="chromium and chromedriver are not on PATH")
QUIET = ["disable-background-networking", "disable-component-update", "disable-sync", "disable-quic", "no-first-run"]


@contextlib.contextmanager
def browser(url):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    loopback_only = "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    for flag in ("headless", "disable-gpu", loopback_only, *QUIET, *(["no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as page:
        page.get(url)
        yield page


def resize(page, width, height=800):
    """Chromium's window cannot be as narrow as a phone, so the screen is emulated."""
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def layout_faults(page):
    """A page that scrolls sideways, numbers that wrap, and images that did not load."""
    return page.execute_script(
        """
        const faults = [], root = document.documentElement;
        if (root.scrollWidth > root.clientWidth) faults.push(`${root.scrollWidth} wide, in ${root.clientWidth}`);
        for (const image of document.images) if (!image.naturalWidth) faults.push(`no picture: ${image.alt}`);
        const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
        while (texts.nextNode()) {
          const node = texts.currentNode;
          if (!node.parentElement.closest("td, .score")) continue;
          for (const number of node.data.matchAll(/(?<!\\S)[\\d.,]+%?(?!\\S)/g)) {
            range.setStart(node, number.index);
            range.setEnd(node, number.index + number[0].length);
            if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) faults.push(`${number[0]} wraps`);
          }
        }
        return faults;
        """
    )


def wait_for(page, selector, text):
    from selenium.webdriver.support.wait import WebDriverWait

    script = "return [...document.querySelectorAll(arguments[0])].some(e => e.textContent.includes(arguments[1]))"
    WebDriverWait(page, 200, 0.1).until(lambda _: page.execute_script(script, selector, text))
