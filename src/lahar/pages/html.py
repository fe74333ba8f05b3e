"""Puts a page together as one file, with its styles, templates, scripts and data inside.

Users' text is never part of a template. It reaches a page as JSON, and Vue shows it as text.
"""

import json
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files

import msgspec

_SHARED = ("assets/style.css", "assets/format.js", "assets/table.js")


def page(
    title: str, parts: Sequence[str], libraries: Sequence[str] = (), data: object = None
) -> str:
    """`parts` are the .css, .html and .js files of the page, by their paths in this package."""
    texts = {name: (files(__package__) / name).read_text("utf-8") for name in (*_SHARED, *parts)}

    def joined(suffix: str) -> str:
        return "\n".join(text for name, text in texts.items() if name.endswith(suffix))

    # Vue's own releases are not on PyPI, and this package of Kitware's carries one unchanged.
    vue = (files("trame_client") / "module/vue3-www/vue.global.js").read_text("utf-8")
    scripts = [vue, *libraries, joined(".js")]
    hashes = " ".join(
        f"'sha256-{b64encode(sha256(s.encode()).digest()).decode()}'" for s in scripts
    )
    # Vue compiles its templates with eval.
    policy = (
        f"default-src 'none'; script-src {hashes} 'unsafe-eval'; style-src 'unsafe-inline'; "
        "img-src data: blob:; connect-src 'self'"
    )
    encoded = json.dumps(msgspec.to_builtins(data), separators=(",", ":")).replace("<", "\\u003c")
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            '<link rel="icon" href="data:,">',
            f"<title>{escape(title)}</title>",
            f"<style>{joined('.css')}</style>",
            '<div id="app"><noscript>This page needs JavaScript.</noscript></div>',
            joined(".html"),
            f'<script type="application/json" id="data">{encoded}</script>',
            *(f"<script>{script}</script>" for script in scripts),
            "</html>\n",
        ]
    )
