"""The live page. It has no script, and renews itself by reloading."""

from datetime import UTC, datetime

from lahar.pages.html import natural, render
from lahar.scheduler.views.overview import Overview

_CAUSES = {
    "invalid": "invalid",
    "pods": "lacks pods",
    "on hold": "on hold",
    "rule": "queue's rule",
    "never": "cannot fit",
    "enqueue": "not admitted",
    "quota": "over quota",
    "nodes": "no room",
    "held": "room is held",
    "preempted": "would be evicted",
    "evicting": "evicting",
    "starting": "starting",
}


def live_page(overview: Overview) -> str:
    racks = sorted(overview.occupancy.racks, key=lambda rack: (not rack.name, natural(rack.name)))
    return render(
        "live.html",
        view=overview,
        time=f"{datetime.fromtimestamp(overview.now, UTC):%Y-%m-%d %H:%M:%S} UTC",
        unit="GPU" if overview.occupancy.gpus else "CPU",
        racks=[(rack, sorted(rack.nodes, key=lambda node: natural(node.name))) for rack in racks],
        causes=_CAUSES,
    )


def standby_page() -> str:
    return render("live.html", view=None)
