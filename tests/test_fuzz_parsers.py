"""Each of our parsers reads back what was written, and answers all else with an InputError."""

import math
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction

import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from lahar.api.core import Node, NodeStatus
from lahar.api.duration import format_duration, parse_duration
from lahar.api.errors import InputError
from lahar.api.meta import ObjectMeta
from lahar.api.quantity import amount, format_amount, parse_quantity
from lahar.api.schedule import parse_schedule
from lahar.api.selectors import LabelSelector, Requirement, matches
from lahar.controllers.config import parse_discovery
from lahar.scheduler.allocators.gpus import cards
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import DEFAULT_CONFIG, parse_config
from lahar.sim.inputs import itp

quick = settings(
    derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
ODD = [" ", "\n", "\0", "-", "+", ".", "0", "1", "9" * 30, "9" * 5000, "²", "٣", "é"]


def soup(*words, most=8):
    """Text that is nearly right, which reaches further into a parser than noise does."""
    return st.lists(st.sampled_from([*words, *ODD]), max_size=most).map("".join)


def mutations(document, values):
    """`document` with one of its parts, at any depth, replaced."""

    def variants(part):
        if not isinstance(part, dict | list) or not part:
            return values

        def put(key):
            if isinstance(part, dict):
                return variants(part[key]).map(lambda new: part | {key: new})
            return variants(part[key]).map(lambda new: [*part[:key], new, *part[key + 1 :]])

        inner = st.sampled_from(list(part) if isinstance(part, dict) else range(len(part)))
        return st.integers(0, 5).flatmap(lambda dice: inner.flatmap(put) if dice else values)

    return variants(document).map(yaml.safe_dump)


ODD_VALUES = st.sampled_from(
    [None, True, -1, 0, 10**400, 1e308, math.inf, math.nan, "", "x", "1h", [], [[]], {}, {1: {}}]
)


@quick
@given(soup("2", "e", "E", "Ki", "Gi", "m", "k", "n", "i", "e99", "inf", "_") | st.floats())
def test_a_quantity_is_an_amount_or_an_error(text):
    with suppress(InputError):
        assert amount("memory", text) == math.ceil(parse_quantity(text)) >= 0


@quick
@given(
    st.decimals(0, 10**6, places=3),
    st.sampled_from([("", 1), ("m", Decimal("1e-3")), ("Ki", 2**10), ("G", 10**9), ("e2", 100)]),
)
def test_a_quantity_is_exact(number, unit):
    assert parse_quantity(f"{number}{unit[0]}") == Fraction(number * unit[1])


@quick
@given(st.sampled_from(["cpu", "memory", "pods"]), st.integers(0, 2**20), st.integers(0, 42))
def test_an_amount_is_read_back_as_it_was_written(resource, number, shift):
    assert amount(resource, format_amount(resource, number << shift)) == number << shift


@quick
@given(soup("2", "h", "m", "s", "ms", "d", "µs", "e3"))
def test_a_duration_is_finite_or_an_error(text):
    with suppress(InputError):
        assert 0 <= parse_duration(text) < 2**63


@quick
@given(st.integers(0, 10**5), st.integers(0, 99), st.integers(0, 99))
def test_the_parts_of_a_duration_add_up(hours, minutes, seconds):
    total = hours * 3600 + minutes * 60 + seconds
    assert parse_duration(f"{hours}h{minutes}m{seconds}s") == total
    assert 0.95 * total <= parse_duration(format_duration(total)) <= total


@quick
@given(
    st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "in", ""]),
    st.lists(soup(most=2), max_size=2),
    st.none() | soup(most=2),
)
def test_an_operator_and_its_opposite_never_both_accept(operator, values, label):
    opposites = {"In": "NotIn", "Exists": "DoesNotExist", "Gt": "Lt"}
    opposites |= {other: one for one, other in opposites.items()}
    with suppress(InputError):
        Requirement("key", operator, tuple(values)).check(numeric=True)
        pair = [Requirement("key", each, tuple(values)) for each in (operator, opposites[operator])]
        accepting = sum(each.accepts(label) for each in pair)
        assert accepting <= 1 if operator in ("Gt", "Lt") else accepting == 1


LABELS = st.dictionaries(st.sampled_from("abc"), st.sampled_from(["", "x", "y"]))


@quick
@given(LABELS, LABELS)
def test_match_labels_selects_supersets(wanted, labels):
    assert matches(LabelSelector(wanted).compile(), labels) == (wanted.items() <= labels.items())


CRON_FIELD = st.sampled_from(["*", "*", "?", "1", "2", "*/2", "1-3", "2,4"]) | soup(
    "*", "/", ",", "31", "L", "W", "#", "mon", "feb", most=3
)


@settings(quick, max_examples=200)
@given(
    st.lists(CRON_FIELD, min_size=5, max_size=5).map(" ".join) | soup("@every ", "@daily", "2h"),
    st.sampled_from([None, None, "Europe/Paris", "Australia/Lord_Howe", "", "Europe", "a\0"]),
    st.integers(1_700_000_000, 1_800_000_000),
)
def test_a_schedule_brackets_the_present_or_is_an_error(text, zone, now):
    with suppress(InputError):
        latest, coming = parse_schedule(text, zone).around(now - 10**6, now)
        assert latest is None or now - 10**6 < latest <= now
        assert coming is None or coming > now


def node_with(annotations):
    size = {cards.GPU_NUMBER: 2, cards.GPU_MEMORY: 20}
    return Node(ObjectMeta("n", annotations=annotations), status=NodeStatus(allocatable=size))


CARD_TEXT = soup(",", ":", ";", "u0", "true", "u0,A100,", "u0,4,", "u0,4,100,A100,true,mig:")


@quick
@given(st.sampled_from([cards.VGPU_REGISTER, cards.UNHEALTHY_IDS]), CARD_TEXT)
def test_a_node_has_cards_that_fit_the_table_or_an_error(key, text):
    with suppress(InputError):
        found, table = cards.cards_of(node_with({key: text})), cards.CardTable()
        table.set(0, found, 1)
        assert table.memory[0].tolist() == [card.memory for card in found]


@quick
@given(st.sampled_from(["vgpu", "gpu-memory"]), CARD_TEXT)
def test_a_pod_has_known_cards_or_an_error(sharing, text):
    table = cards.CardTable()
    table.set(0, cards.cards_of(node_with({cards.VGPU_REGISTER: "u0,4,100,A100,true,mig"})), 1)
    marks = {"volcano.sh/vgpu-ids-new": text, "volcano.sh/gpu-index": text}
    with suppress(InputError):
        grants = table.read_shares(
            0, cards.CardRequest(sharing, (cards.ContainerRequest(1, 5),)), marks
        )
        table.count(0, grants, 1)
        assert table.users.tolist() == [[len(grants)]]


ARGUMENTS = {
    "overcommit": {"overcommit-factor": 1.2},
    "sla": {"sla-waiting-time": "1h"},
    "binpack": {"binpack.weight": 1, "binpack.cpu": 1, "binpack.resources": "a/b"},
    "nodeorder": {"leastrequested.weight": 1},
    "deviceshare": {"deviceshare.VGPUEnable": True, "deviceshare.ScheduleWeight": 1},
}
CONFIG = {
    "actions": "enqueue, allocate, preempt",
    "tiers": [{"plugins": [{"name": name, "arguments": each} for name, each in ARGUMENTS.items()]}],
    "configurations": [{"name": "allocate", "arguments": {"holds": True}}],
}
YAML_NOISE = soup("&a ", "*a", "<<: ", "[", "{", ": ", "!!set ", "!!int ", "? ", "2026-13-45", "'")


def damaged(text):
    places = st.integers(0, len(text))
    return st.builds(lambda at, noise: text[:at] + noise + text[at:], places, YAML_NOISE)


@settings(quick, max_examples=200)
@given(mutations(CONFIG, ODD_VALUES) | damaged(DEFAULT_CONFIG) | YAML_NOISE)
@example("actions: !!bool maybe")
@example("actions: !!timestamp soon")
def test_a_configuration_that_is_accepted_can_be_run(text):
    try:
        config = parse_config(text)
    except InputError:
        return
    assert Scheduler(config).step(0).writes == []


LEVELS = [{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]
SOURCE = {"source": "label", "enabled": True, "config": {"networkTopologyTypes": {"a": LEVELS}}}


@settings(quick, max_examples=100)
@given(mutations({"networkTopologyDiscovery": [SOURCE]}, ODD_VALUES) | YAML_NOISE)
def test_a_controller_configuration_is_read_or_an_error(text):
    with suppress(InputError):
        assert len(parse_discovery(text)) <= 1


@quick
@given(st.lists(soup("8", "1e9", "1e99", '"', "\r", "a", most=2), min_size=3, max_size=5))
def test_a_row_of_a_trace_is_a_job_or_an_error(cells):
    with suppress(InputError):
        for job in itp.parse_trace(",".join(itp.COLUMNS) + "\n" + ",".join(cells)):
            assert job.gpus >= 1
            assert min(job.submitted, job.duration) >= 0


@quick
@given(
    st.lists(
        st.tuples(st.integers(0, 10**9), st.integers(0, 10**9), st.integers(1, 8)), min_size=1
    ),
    st.permutations(range(4)),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_trace_is_read_back_in_any_layout(rows, order, delimiter, newline):
    jobs = [itp.TraceJob(f"j{number}", *row) for number, row in enumerate(rows)]
    lines = (delimiter.join(str(row[column]) for column in order) for row in (itp.COLUMNS, *jobs))
    assert itp.parse_trace(newline.join(lines)) == jobs
