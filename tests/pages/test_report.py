"""The report, in a browser."""

from pathlib import Path

import pytest
from selenium.webdriver import ActionChains

from tests import mishaps
from tests.builders import amounts, config, job, node, nodes, pod, queue
from tests.cli.terminal import Terminal

pytestmark = pytest.mark.slow

lahar = Terminal()
EXAMPLE = Path(__file__).parents[2] / "examples" / "shared-cluster"
MARKUP = "<b>x&amp;<img>"
LABELS = ".timeline .textpoint text"


def report(browser, line, *more):
    lahar(f"{line} --report out.html", *more)
    return browser.open(Path("out.html").resolve().as_uri())


def point_at(browser, label):
    (element, *_) = (each for each in browser.find(LABELS) if each.text == label)
    browser.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    return ActionChains(browser.driver, 0).move_to_element(element)


def test_the_example_is_drawn_explained_on_hover_and_zoomed(browser, files):
    report(browser, "simulate", EXAMPLE)

    assert {"pretrain", "distill", "too-wide", "Deployment/chat-api"} <= {*browser.texts(LABELS)}
    assert browser.texts(".timeline .ytick") == [f"gpu-{n}" for n in range(1, 9)]
    assert len(browser.find(".timeline .point")) == 3, "a cross for each evicted pod"
    assert browser.find(".timeline pattern"), "holds are hatched"
    charts = browser.evaluate(
        "[...document.querySelectorAll('.chart')].map(c => c.data.map(trace => trace.name))"
    )
    assert charts[1] == ["used", "deserved", "capability"]
    assert charts[3:] == [["language", "serving", "vision"], ["up to 8 GPUs", "over 8 GPUs"]]

    point_at(browser, "detector").perform()
    assert "Runs on gpu-4 from 0s to 9h (9h)" in browser.texts("#tip")[0]
    point_at(browser, "too-wide").perform()
    assert "even on an empty cluster" in browser.texts("#tip")[0]

    shown = "document.querySelector('.timeline').textContent.includes('distill')"
    drag = point_at(browser, "finetune").click_and_hold()
    drag.move_by_offset(60, 60).move_by_offset(60, 60).release().perform()
    browser.until(f"!{shown}")
    point_at(browser, "finetune").pause(0.5).double_click().perform()
    browser.until(shown)
    browser.assert_sound()


def test_markup_stays_text_in_a_comparison(browser, files):
    closing = "</script><!--<img>"
    names = {kind: f"{kind}{MARKUP}" for kind in ("node", "pod", "queue", "conf")}
    files(f"{names['conf']}.conf", config("enqueue, allocate", "gang predicates proportion"))
    files("other.conf", config("enqueue, allocate", "gang proportion"))
    files(
        "work.json",
        node(names["node"], gpus=8, taints=[f"key={closing}:NoSchedule"]),
        pod(names["pod"], gpus=4, node=names["node"], run_for=100),
        pod("kept-out", gpus=4, run_for=50),
        queue(names["queue"], capability=amounts(gpus=1)),
        pod("over-quota", gpus=2, queue=names["queue"]),
        {"apiVersion": "example.com/v1", "kind": closing, "metadata": {"name": "unknown"}},
    )

    report(browser, f"compare {names['conf']}.conf other.conf work.json")

    assert browser.texts("nav button") == [f"{names['conf']}.conf", "other.conf"]
    assert browser.texts(".timeline .ytick") == [names["node"]]
    assert names["pod"] in browser.texts(LABELS)
    assert {f"{names['conf']}.conf", names["queue"]} <= {*browser.texts(".legendtext")}
    assert closing in browser.texts("main > section:last-of-type")[0]
    assert names["queue"] in browser.rows(".waiting")[1][2]
    assert browser.rows("#changes") == [
        ["kept-out", "default", "4", "never starts", "starts at once, ends at 50s"]
    ]
    point_at(browser, names["pod"]).perform()
    assert browser.texts("#tip")[0].startswith(names["pod"])

    browser.find("nav button")[1].click()
    browser.until("document.querySelector('article:not([hidden]) .textpoint')")
    assert not browser.find("article")[0].is_displayed()
    assert not browser.find("img, #tip *, td b, tspan[style*=bold]")
    browser.assert_sound()


def test_a_starved_queue_is_counted_and_is_not_green(browser, files):
    configs = files("reclaim.conf", mishaps.RECLAIM), files("plain.conf", mishaps.PLAIN)
    report(browser, "compare --until 12h", *configs, files("work.json", mishaps.STARVE))

    assert ["queue b", "0", "2"] in browser.rows("#figures")
    assert ["queue b", "40m20s", "0s"] in browser.rows("#figures")
    assert "0s" not in browser.texts("#figures td.better")
    assert "plain.conf leaves jobs of queue b unstarted" in browser.texts("#figures p")[0]


def test_lost_work_is_given_by_job_and_by_pod(browser, files):
    conf = files("reclaim.conf", mishaps.RECLAIM)
    report(browser, f"simulate --config {conf}", files("work.json", mishaps.RESTART))

    assert browser.rows(".lost") == [["train", "a", "completed", "1", "160.5"]]
    point_at(browser, "train").perform()
    assert "The pod loses 40.1 GPU-hours" in browser.texts("#tip")[0]


def test_a_wait_from_before_a_snapshot_is_the_same_on_the_chart_and_in_the_table(browser, files):
    report(browser, "simulate --until 1h", files("work.json", mishaps.SNAPSHOT))

    bar = [each for each in browser.find(LABELS) if each.text == "stuck"][-1]
    ActionChains(browser.driver, 0).move_to_element(bar).perform()

    assert "Waits from 2d before the start to 30m (2d)" in browser.texts("#tip")[0]
    assert browser.rows(".waits")[0][-1] == "2d"


def test_a_replay_is_shown_beside_its_record(browser, files):
    text = "job_id,submission_time,duration,num_gpu,wait\n<b>训练,0,600,8,3600\n"
    report(browser, "simulate", files("work.json", lahar("import csv - --nodes 1", stdin=text)))

    assert [(row[0], row[-1]) for row in browser.rows(".replay")] == [
        ("all jobs, recorded", "1h"),
        ("all jobs, Lahar", "0s"),
    ]
    assert "<b>训练" in browser.texts(LABELS)
    browser.assert_sound()


def test_a_crowd_of_waiting_jobs_is_counted(browser, files):
    crowd = [pod(f"p{index}", gpus=8, run_for=100) for index in range(41)]
    report(browser, "simulate --until 100s", files("work.json", nodes(1, gpus=8), crowd))

    chart = browser.find(".timeline .nsewdrag[data-subplot=xy2]")[0]
    ActionChains(browser.driver, 0).move_to_element(chart).perform()

    assert browser.texts("#tip")[0].startswith("40 jobs waiting at")
    browser.assert_sound()


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([queue("a")], id="no jobs and no nodes"),
        pytest.param([nodes(1), job("a", cpu=1), job("b")], id="no GPUs, and no time passes"),
    ],
)
def test_a_run_with_little_in_it_still_gives_a_page(browser, files, objects):
    report(browser, "simulate", files("work.json", objects))

    assert browser.find(".timeline .xtick")
    browser.assert_sound()
