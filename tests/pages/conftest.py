import json
from functools import cache

import pytest

pytest.register_assert_rewrite("tests.pages.browser")


@pytest.fixture(scope="package")
def browser_named():
    """Gives the browser of a name, which is started when it is first asked for."""
    from tests.pages.browser import Browser

    started = []

    @cache
    def start(name):
        started.append(Browser(name))
        return started[-1]

    yield start
    for browser in started:
        browser.driver.quit()


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Saves text, or manifests, in the current directory, which is a new one."""
    monkeypatch.chdir(tmp_path)

    def save(name, *content):
        text = content[0] if isinstance(content[0], str) else json.dumps(content)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return name

    return save
