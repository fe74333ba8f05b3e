"""Headless Chromium, from PATH or from LAHAR_TEST_CHROMIUM and LAHAR_TEST_CHROMEDRIVER."""

import os
import shutil

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

CHROMIUM = os.environ.get("LAHAR_TEST_CHROMIUM") or shutil.which("chromium")
DRIVER = os.environ.get("LAHAR_TEST_CHROMEDRIVER") or shutil.which("chromedriver")
LAPTOP = (1280, 800)
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server"
)


class Browser:
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = CHROMIUM
        for flag in _FLAGS.split():
            options.add_argument(flag)
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            options.add_argument("--no-sandbox")  # Chromium will not start as root without it
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(DRIVER))
        self.resize(*LAPTOP)

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def open(self, url):
        self.driver.get(url)
        self.until("document.body.ariaBusy !== 'true'")
        return self

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def until(self, expression):
        WebDriverWait(self.driver, 60, 0.05).until(lambda _: self.evaluate(expression))

    def find(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent.trim())",
            selector,
        )

    def rows(self, selector):
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0] + ' tbody tr')]"
            ".map(row => [...row.cells].map(cell => cell.textContent.trim()))",
            selector,
        )

    def assert_sound(self):
        """No console errors, nothing fetched, and no scrolling sideways."""
        log = self.driver.get_log("browser")
        assert [entry["message"] for entry in log if entry["level"] == "SEVERE"] == []
        assert self.evaluate("performance.getEntriesByType('resource').map(r => r.name)") == []
        assert not self.evaluate(
            "[document.documentElement, ...document.querySelectorAll('section')]"
            ".some(each => each.scrollWidth > each.clientWidth)"
        )
