"""Replaying a trace of ITP's format."""

import pytest

from lahar.api.errors import InputError
from lahar.sim.inputs.itp import TraceJob, manifests, parse_trace
from tests.builders import simulate

HEADER = "job_id,submission_time,duration,num_gpu\n"


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(HEADER + "a,5,600,16", id="clean"),
        pytest.param(
            "sep=;\r\nJob ID;Submission Time;Duration;Num GPU\r\nA;5;600;16\r\n;;;\r\n", id="Excel"
        ),
        pytest.param(
            "My jobs\n\nnum_gpu\tx\tduration\tsubmission_time\tjob_id\n16\t\t600\t5\ta", id="moved"
        ),
        pytest.param(HEADER + '"a", "5.0",6E2 ,16.00,,\n\n', id="decorated"),
        pytest.param(HEADER.replace("\n", "\r") + "a,5,600,16\r", id="old Mac"),
    ],
)
def test_a_trace_saved_by_a_spreadsheet_reads_the_same(text):
    assert parse_trace(text) == [TraceJob("a", 5, 600, 16)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2", "no header line"),
        ("job_id,num_gpu\na,1", "line 1: the header needs exactly one column submission_time"),
        (HEADER, "no jobs"),
        (HEADER + 'a,"5,810",1,1', "line 2: submission_time: '5,810' is not a plain number"),
        (HEADER + "a,5,810,1,1", "line 2: it has 5 cells"),
        (HEADER.replace(",", ";") + "a;5.810;1;1", "line 2: submission_time: '5.810'"),
        (HEADER + "a,1,1,1\n\nb,1,-1,1", "line 4: duration: '-1'"),
        (HEADER + "a,1,1,1\nTotal,1,1,1", "line 3: .* a row of totals"),
        (HEADER + "a,1,1,0.5", "num_gpu: 0.5 is not a count"),
        (HEADER + "a,1,1,12", "num_gpu: 12 does not fill whole nodes"),
        (HEADER + "a,1,1,1\nA,1,1,1", "line 3: job_id: a is given twice"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_bad_trace_is_refused_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        parse_trace(text)


def test_small_jobs_are_packed_so_that_gangs_find_whole_nodes():
    trace = parse_trace(HEADER + "a,0,100,2\nb,1,100,4\nc,2,100,1\nbig,3,50,16\nlate,4,10,24")
    sim = simulate(list(manifests(trace, 3, None)))
    assert {sim.node(name) for name in "abc"} == {"node-0"}
    assert [(run.start, run.end) for run in sim.runs("big")] == [(3, 53)] * 2
    assert sim.started("late") == 102


@pytest.mark.parametrize(("factor", "limit"), [(None, None), (1, "600s"), (2.5, "1500s")])
def test_jobs_declare_a_multiple_of_their_duration(factor, limit):
    *_, made = manifests([TraceJob("a", 5, 600, 1)], 1, factor)
    assert made["metadata"]["annotations"].get("lahar.dev/time-limit") == limit
