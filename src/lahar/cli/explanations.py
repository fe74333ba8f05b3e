"""Prints explanations in plain words."""

from collections import Counter
from collections.abc import Sequence

from lahar.api.duration import format_duration
from lahar.cli.printing import plain, print_table
from lahar.scheduler.views.estimate import basis
from lahar.scheduler.views.node_counts import NodeCounts
from lahar.sim.explain.explanation import Explanation, PodExplanation
from lahar.sim.explain.job_explanation import JobExplanation, Suggestion

_MAX_NAMES = 5
_NO_ESTIMATE = ("invalid", "pods", "never", "on hold")
_UNKNOWN_START = "unknown: it waits for pods with no known end, or too much must happen first"


def print_overview(result: Explanation) -> None:
    if not result.jobs and not result.pods:
        print("Nothing is waiting.")
    if result.jobs:
        rows = ((name, *_table_row(job)) for name, job in result.jobs.items())
        print_table(("JOB", "QUEUE", "STAGE", "STARTS IN", "REASON"), rows)
    if result.jobs and result.pods:
        print()
    if result.pods:
        _print_pods(result.pods)


def print_job(result: Explanation) -> None:
    ((name, job),) = result.jobs.items()
    if job.state != "waiting" or job.stage is None:
        print(plain(f"{name}: {job.summary}"))
        if job.state == "idle" and result.pods:
            print()
            _print_pods(result.pods)
        return
    queue = f" in queue {job.queue}" if job.queue else ""
    print(plain(f"{name} waits{queue}, at the stage {job.stage}."))
    _section("Why", [*job.limits, *_jobs_ahead(job)])
    if job.nodes:
        _section("Nodes, for the next pod that it needs", _node_lines(job.nodes))
    _section("Pods that leave to make room for it", job.evicts)
    _section("Eviction will not help", job.preemption)
    if job.starts_in is not None:
        when = f"in {format_duration(job.starts_in)}, at {job.estimated_start}"
        assuming = basis(job.earliest_start, job.latest_start)
        _section("Estimated start", [f"{when}, {assuming}"])
    elif job.cause not in _NO_ESTIMATE:
        _section("Estimated start", [_UNKNOWN_START])
    if job.suggestions:
        lines = [_suggestion_line(each) for each in job.suggestions]
        _section("Each of these starts it now, in a dry run", lines)
    elif job.cause in ("never", "enqueue", "quota", "nodes", "held", "preempted"):
        print("\nNone of the changes that were tried would start it now.")


def _table_row(job: JobExplanation) -> tuple[str, ...]:
    """Return the job's row in the overview, with only its main reason for waiting."""
    start = "-" if job.starts_in is None else format_duration(job.starts_in)
    start += " (predicted)" * job.predicted
    reason = job.limits[0] if job.limits else job.summary
    reason += f": {_some(job.evicts)}" if job.evicts else ""
    return job.queue or "", job.stage or job.state, start, reason[:1].upper() + reason[1:]


def _section(title: str, lines: Sequence[str]) -> None:
    if lines:
        print(f"\n{title}:", *(f"  {plain(line)}" for line in lines), sep="\n")


def _jobs_ahead(job: JobExplanation) -> list[str]:
    lists = {"ahead of it in its queue": job.ahead, "room or quota is held for": job.held_for}
    return [f"{title}: {_some(names)}" for title, names in lists.items() if names]


def _node_lines(nodes: NodeCounts) -> list[str]:
    lines = [f"{nodes.fit} fit"]
    for count, what, reasons in (
        (nodes.busy, "busy, until pods leave", nodes.busy_reasons),
        (nodes.never, "never", nodes.never_reasons),
    ):
        if count:
            lines += [f"{count} {what}", *(f"    {n} {why}" for why, n in reasons.items())]
    return lines


def _suggestion_line(suggestion: Suggestion) -> str:
    again = ", and submit it again" if suggestion.resubmit else ""
    evicts = f"; that evicts {_some(suggestion.evicts)}" if suggestion.evicts else ""
    return f"- {suggestion.description}{again}{evicts}"


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + more


def _print_pods(pods: dict[str, PodExplanation]) -> None:
    """Print one row for each set of pods that have the same verdict on every node."""
    by_verdicts: dict[int, list[str]] = {}
    for name, pod in pods.items():
        by_verdicts.setdefault(id(pod.nodes), []).append(name)
    rows = []
    for first, *others in by_verdicts.values():
        nodes = pods[first].nodes.values()
        verdicts = Counter(node.verdict for node in nodes)
        reasons = Counter(reason for node in nodes for reason in node.reasons)
        why = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common(_MAX_NAMES))
        title = f"{first} (+{len(others)})" if others else first
        rows.append((title, verdicts["fits"], verdicts["busy"], verdicts["never"], why))
    print_table(("POD", "FITS", "BUSY", "NEVER", "REASONS"), rows)
