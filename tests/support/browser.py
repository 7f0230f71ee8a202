"""Headless Chromium and Firefox, kept off the network."""

import contextlib
import os
import shutil
import threading

import pytest
from werkzeug.serving import make_server

CHROMIUM, DRIVER = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
needs_browser = pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="chromium and chromedriver are not on PATH")
FIREFOX, GECKO = shutil.which("firefox") or shutil.which("firefox-esr"), shutil.which("geckodriver")
needs_firefox = pytest.mark.skipif(not (FIREFOX and GECKO), reason="firefox and geckodriver are not on PATH")
BROWSERS = [pytest.param("chromium", marks=needs_browser), pytest.param("firefox", marks=needs_firefox)]
QUIET = ["disable-background-networking", "disable-component-update", "disable-sync", "disable-quic", "no-first-run"]


@contextlib.contextmanager
def browser(url, name="chromium"):
    with (firefox if name == "firefox" else chromium)() as page:
        page.get(url)
        yield page


def firefox():
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = FIREFOX
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)
    options.set_preference("network.proxy.type", 0)
    return webdriver.Firefox(options, webdriver.FirefoxService(GECKO))


def chromium():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    loopback_only = "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    for flag in ("headless", "disable-gpu", loopback_only, *QUIET, *(["no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(DRIVER))


@contextlib.contextmanager
def serving(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}/"
    finally:
        server.shutdown()


def texts(page, selector):
    return page.execute_script("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)


def resize(page, width, height=800):
    """Chromium's window cannot be as narrow as a phone, so the screen is emulated. Firefox's stops at 500."""
    if page.name == "firefox":
        page.set_window_size(width, height)
        return
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def layout_faults(page):
    """A page that scrolls sideways, numbers that wrap, and images that did not load."""
    return page.execute_script(
        """
        const faults = [], root = document.documentElement;
        if (root.scrollWidth > root.clientWidth) faults.push(`${root.scrollWidth} wide, in ${root.clientWidth}`);
        for (const image of document.images) {
          if (image.complete && !image.naturalWidth) faults.push(`no picture: ${image.alt}`);
        }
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
