"""Headless Chromium and Firefox, as on a laptop or a phone."""

import os
import shutil
from typing import NamedTuple

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.interaction import POINTER_TOUCH
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.common.by import By

from lahar.sandbox.binaries import conda_package
from tests.live import eventually

_CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server"
)
_FIREFOX_SETTINGS = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "dom.w3c_touch_events.enabled": 1,
    "dom.ipc.processPrelaunch.enabled": False,
}
_TEXT = "const text = (e) => (e.innerText ?? e.textContent).trim().replace(/\\s+/g, ' ');"
_COLLECT_ERRORS = """() => {
  window.errors = [];
  console.error = (error) => errors.push(String(error));
  for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"])
    addEventListener(kind, (e) => errors.push(String(e.message ?? e.reason ?? e.blockedURI)));
}"""


class Screen(NamedTuple):
    width: int
    height: int
    touch: bool


SCREENS = {"laptop": Screen(1280, 800, False), "phone": Screen(390, 780, True)}


def _program(variable, *names):
    found = os.environ.get(variable) or next(filter(None, map(shutil.which, names)), None)
    return found or pytest.skip(f"{names[0]} is not on PATH, nor in {variable}")


def _chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = _program("LAHAR_TEST_CHROMIUM", "chromium")
    driver = _program("LAHAR_TEST_CHROMEDRIVER", "chromedriver")
    for flag in _CHROMIUM_FLAGS.split():
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium will not start as root without it
    started = webdriver.Chrome(options, webdriver.ChromeService(driver))
    source = {"source": f"({_COLLECT_ERRORS})()"}
    started.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", source)
    return started


def _firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = _program("LAHAR_TEST_FIREFOX", "firefox-esr", "firefox")
    driver = shutil.which("geckodriver") or conda_package("geckodriver==0.37.1") / "bin/geckodriver"
    options.add_argument("--headless")
    options.enable_bidi = True  # no window can be as narrow as a phone, but a viewport can
    for name, value in _FIREFOX_SETTINGS.items():
        options.set_preference(name, value)
    started = webdriver.Firefox(options, webdriver.FirefoxService(str(driver)))
    started.script.add_preload_script(_COLLECT_ERRORS)
    return started


BROWSERS = {"chromium": _chromium, "firefox": _firefox}


class Browser:
    def __init__(self, name):
        self.name = name
        self.driver = BROWSERS[name]()
        self.screen = None

    def use(self, screen):
        self.screen = screen
        size = {"width": screen.width, "height": screen.height}
        if self.name == "firefox":
            window = self.driver.current_window_handle
            self.driver.browsing_context.set_viewport(context=window, viewport=size)
        else:
            device = size | {"deviceScaleFactor": 1, "mobile": screen.touch}
            self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", device)
            touch = {"enabled": screen.touch}
            self.driver.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", touch)
        return self

    def open(self, url):
        self.driver.get("about:blank")  # or else a change of the fragment alone would load nothing
        self.driver.get(url)
        return self

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"{_TEXT} return {expression}", *arguments)

    def find(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def element(self, selector, text=""):
        """The first that has this text in it, once there is one."""
        script = "[...document.querySelectorAll(arguments[0])]"
        script += ".find((e) => text(e).includes(arguments[1]))"
        return eventually(lambda: self.evaluate(script, selector, text), 20)

    def texts(self, selector):
        return self.evaluate("[...document.querySelectorAll(arguments[0])].map(text)", selector)

    def rows(self, selector):
        """Of the tables in it, each by the titles of its columns."""
        return [
            dict(row)
            for row in self.evaluate(
                "[...document.querySelectorAll(arguments[0] + ' tbody tr')]"
                ".map((row) => [...row.cells].map((cell) => [cell.dataset.title, text(cell)]))",
                selector,
            )
        ]

    def column(self, selector, title):
        return [row[title] for row in self.rows(selector)]

    def pointer(self):
        """The actions of a finger on a phone, or else of the mouse."""
        devices = [PointerInput(POINTER_TOUCH, "finger")] if self.screen.touch else None
        return ActionChains(self.driver, 0, devices)

    def point_at(self, selector, text=""):
        element = self.element(selector, text)
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", element)
        self.next_frame()
        return self.pointer().move_to_element(self.element(selector, text))

    def tap(self, selector, text=""):
        self.point_at(selector, text).click().perform()
        self.next_frame()

    def press(self, *keys):
        ActionChains(self.driver, 0).send_keys(*keys).perform()
        self.next_frame()

    def next_frame(self):
        script = (
            "requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(arguments[0])))"
        )
        self.driver.execute_async_script(script)

    def assert_sound(self):
        """No errors, nothing from elsewhere, no scrolling sideways, and no squeezed cells."""
        assert self.evaluate("errors") == []
        assert self.evaluate("innerWidth") == self.screen.width
        fetched = self.evaluate("performance.getEntriesByType('resource').map((r) => r.name)")
        assert [url for url in fetched if "/api/v1/" not in url] == []
        assert not self.evaluate(
            "[...document.querySelectorAll('html, section, dialog, td')]"
            ".filter((e) => e.scrollWidth > e.clientWidth + 1).map((e) => text(e).slice(0, 80))"
        )
        assert not self.evaluate(
            "[...document.querySelectorAll('td')]"
            ".filter((e) => text(e).length > 12 && e.clientWidth < 60).map(text)"
        )
