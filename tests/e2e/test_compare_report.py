"""The statistics, verdicts and page of `pvnfs bench compare`, from made-up measurements."""

import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from harness.programs import pvnfs

SIZE = 1 << 26
MARKUP = "<script>alert('\"&')</script>"


def runs(path, *rates, network="fast", workload="db", workers=1, runner="guest"):
    return [
        {
            "runner": runner,
            "network": network,
            "path": path,
            "job": {"workload": workload, "size": SIZE, "workers": workers},
            "round": number,
            "emulated": runner == "guest" and path != "direct",
            "measure": {"rate": rate, "bytes_per_second": rate * 8192},
            "daemon": {},
        }
        for number, rate in enumerate(rates, 1)
    ]


def results(*groups, **changes):
    plan = {
        "parts": ["workloads", "workers", "overhead"],
        "runners": ["guest", "native"],
        "networks": ["fast", "slow"],
        "workloads": {"db": [], "smallfiles": []},
        "size": SIZE,
        "workers": [1, 2, 4],
        "workers_paths": ["direct", "pvnfs", "disk-raw"],
        "workers_size": SIZE,
        "delays_us": [],
        "seconds": 1,
        "rounds": 3,
    }
    return {
        "schema": 1,
        "command": "pvnfs bench compare",
        "started": "then",
        "plan": plan,
        "machine": {},
        "busy": False,
        "setup": {},
        "complete": True,
        "seconds": 1,
        "runs": sum(groups, []),
        "delayed": [],
        "skipped": [],
    } | changes


@pytest.fixture
def render(tmp_path):
    def render(content, status=0):
        file = tmp_path / "results.json"
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        result = pvnfs("bench", "compare", "--out", tmp_path, "--render", status=status)
        return result.stderr if status else json.loads(file.read_text())["summary"]

    return render


class Page(HTMLParser):
    def __init__(self, out):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed((out / "report.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def judged(verdicts):
    return [(one["ratio"] and one["ratio"]["median"], one["verdict"]) for one in verdicts]


def test_medians_and_ranges(render, tmp_path):
    summary = render(results(runs("pvnfs", 900, 100, 200), runs("disk-raw", 300, 200, 100)))
    rate, target = summary["rates"][0], summary["targets"][4]
    assert (rate["path"], rate["least"], rate["median"], rate["most"]) == ("pvnfs", 100, 200, 900)
    assert target["ratio"] == {"median": 1, "least": 0.5, "most": 3}
    assert (target["verdict"], target["clear"]) == ("missed", False)
    assert "rounds disagree" in Page(tmp_path).text


def test_claims(render):
    groups = []
    for workers, slow, fast, proxied in (1, 1000, 800, 50), (2, 900, 400, 50), (4, 100, 1200, 20):
        groups += [
            runs("direct", 990, network="slow", workers=workers),
            runs("disk-raw", slow, network="slow", workers=workers),
            runs("direct", 1200, workers=workers),
            runs("disk-raw", fast, workers=workers),
            runs("re-export", proxied, workers=workers),
            runs("direct", 1200, workers=workers, runner="native"),
            runs("disk-raw", 1000, workers=workers, runner="native"),
        ]
    emulated = judged(render(results(*groups))["claims"])
    assert [verdict.startswith("not judged") for _, verdict in emulated[::2]] == [True, True, False]
    under_kvm = [run | {"emulated": False} for run in sum(groups, [])]
    assert judged(render(results(under_kvm))["claims"]) == [
        (1.1, "reproduced"),
        (None, "not measured"),
        (3, "reproduced"),
        (1.2, "refuted: the gap is smaller"),
        (16, "refuted: the gap is larger"),
    ]


def test_targets_and_losses_take_the_fastest_rival(render):
    small = {"workload": "smallfiles"}
    summary = render(
        results(
            runs("direct", 9000),
            runs("pvnfs", 1000),
            runs("nfs-virtio-nat", 100),
            runs("nfs-rtl8139-bridged", 500),
            runs("pvnfs", 90, **small),
            runs("pvnfs-warm", 100, **small),
            runs("pvnfs-write-back", 300, **small),
            runs("nfs-virtio-nat", 100, **small),
            runs("disk-qcow2", 900, **small),
        )
    )
    assert judged(summary["targets"][:4:2]) == [(2, "met"), (0.9, "missed")]
    assert summary["targets"][0]["under"] == "nfs-rtl8139-bridged"
    (loss,) = summary["losses"]
    assert (loss["rival"], loss["ratio"]["median"]) == ("disk-qcow2", 10)
    assert loss["best_cached"]["median"] == 3


def test_the_fit_finds_both_overheads_in_spite_of_a_spoilt_round(render, tmp_path):
    delayed = [
        {"delay_us": delay, "path": path, "round": number, "p50_us": latency}
        for delay in (0, 300, 1000)
        for number, noise in enumerate((0, 5000, 0), 1)
        for path, latency in (("direct", 60 + delay), ("pvnfs", 12 + 1.05 * (60 + delay) + noise))
    ]
    fit = render(results(delayed=delayed))["overhead"]
    found = fit["constant_us"], fit["proportion"], fit["r_squared"]
    assert found == pytest.approx((12, 0.05, 1))
    assert (tmp_path / "overhead.svg").exists()
    assert render(results(delayed=delayed[:7]))["overhead"] is None
    assert not (tmp_path / "overhead.svg").exists()


def test_users_text_stays_text_and_the_page_stands_alone(render, tmp_path):
    name = f"../{MARKUP.replace('/', '')}\x01\udc80.icf"
    skip = {"runner": "guest", "network": "slow", "path": "virtiofsd", "workload": name}
    content = results(
        runs("pvnfs", 5, workload=name, workers=None),
        runs("disk-raw", 7, workload=name, workers=None),
        command=MARKUP,
        started=MARKUP,
        machine={MARKUP: MARKUP},
        skipped=[skip | {"reason": MARKUP, "failed": True}],
        complete=False,
        busy=True,
    )
    content["plan"]["workloads"] = {name: []}
    render(content)
    page = Page(tmp_path)
    assert "script" not in page.tags and page.text.count(MARKUP) == 5
    assert page.links and all(link.startswith("#") for link in page.links)
    assert "did not finish" in page.text and "Runs failed on virtiofsd" in page.text
    assert "was busy" in page.text
    (plot,) = tmp_path.glob("*.svg")
    title = ElementTree.parse(plot).getroot()[0].text
    assert title.startswith("<script>") and "emulated" in title


def test_stages_and_counts_are_medians(render, tmp_path):
    measured = [
        run | {"daemon": {"nas_us": nas, "queue_us": 2, "kicks": kicks}}
        for run, nas, kicks in zip(
            runs("pvnfs", 1, 1, 1), (500, 70, 60), (0.1, 0.25, 3), strict=True
        )
    ]
    render(results(measured))
    assert ">72.0<" in (tmp_path / "stages.svg").read_text()
    assert "70.0" in Page(tmp_path).text and "0.25" in Page(tmp_path).text


def test_only_emulated_results_are_called_so(render, tmp_path):
    render(results([run | {"emulated": False} for run in runs("pvnfs", 1)]))
    assert "emulated" not in Page(tmp_path).text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "line 1"),
        (results(schema=2), "schema 1"),
        (results(plan=None), "'plan'"),
        (results(runs("pvnfs", float("nan"))), "'rate'"),
        (results(runs("pvnfs", 0)), "'rate'"),
        (results(runs("9p", 1)), "'9p'"),
    ],
    ids=range(6),
)
def test_damaged_results_are_refused_with_the_cause(render, content, cause):
    message = render(content, status=1)
    assert "results.json" in message and cause in message and message.count("\n") == 1
