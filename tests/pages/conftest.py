import json

import pytest

from tests.pages.browser import CHROMIUM, DRIVER, Browser


@pytest.fixture(scope="package")
def shared_browser():
    if not (CHROMIUM and DRIVER):
        pytest.skip(
            "chromium and chromedriver are not on PATH, "
            "nor in LAHAR_TEST_CHROMIUM and LAHAR_TEST_CHROMEDRIVER"
        )
    browser = Browser()
    yield browser
    browser.driver.quit()


@pytest.fixture
def browser(shared_browser):
    yield shared_browser
    shared_browser.driver.get("about:blank")
    shared_browser.driver.get_log("browser")


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Saves text, or manifests, in the current directory, which is a new one."""
    monkeypatch.chdir(tmp_path)

    def save(name, *content):
        text = content[0] if isinstance(content[0], str) else json.dumps(content)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return name

    return save
