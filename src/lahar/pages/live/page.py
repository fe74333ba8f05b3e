"""The live page itself. It holds no data, and asks the JSON routes for that."""

from functools import cache

from lahar.pages.html import page


@cache
def live_page() -> str:
    return page("Lahar", ["live/page.css", "live/page.html", "live/polling.js", "live/page.js"])
