"""Says which reservations keep a waiting job off nodes that it could otherwise use."""

from lahar.api.meta import timestamp
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session

_MOST_NAMED = 3


def reservations_against(session: Session, demand: Demand, now: float) -> list[str]:
    lines = []
    tasks = [pods[0] for pods in demand.pod_sets]
    for each in sorted(session.cluster.reservations, key=lambda each: each.terms.start):
        kept_off = (task for task in tasks if each.keeps_off(task, now))
        count = max(((each.nodes & session.fit.possible(t)).sum() for t in kept_off), default=0)
        if not count:
            continue
        terms = each.terms
        purpose = f"queue {', '.join(sorted(terms.queues))}" if terms.queues else "maintenance"
        line = f"reservation {each.name} keeps {count} of the nodes that it can use for {purpose}"
        if now < terms.start:
            line += f" from {timestamp(terms.start)} until {timestamp(terms.end)}"
            lines.append(f"{line}; only work whose time limit ends before then may use them")
        else:
            lines.append(f"{line} until {timestamp(terms.end)}")
    return lines[:_MOST_NAMED]
