import math
import tracemalloc

import numpy as np
import pytest
from browsing import HOSTILE, chromium, tab
from msgspec.structs import replace

from contract_gateway.contract.declaration import CONTRACT_VERSION
from contract_gateway.contract.messages import Contract
from contract_gateway.evaluation import report
from contract_gateway.evaluation.replay import blocks, replay
from contract_gateway.evaluation.report import write_report
from contract_gateway.evaluation.timeline import PIECE
from safety_gate.decision import Cause, Decision, Score
from safety_gate.errors import Refusal
from safety_gate.events import Channel, Session
from safety_gate.layout import THUMBNAIL, Layout

LAYOUT = Layout(("pan", "lift"), 30.0, (1.0, 1.0), ("top",))
FRESH = Channel(True, True, age=0.01, interval=0.03)
STALE = Cause("stale", "sensor", "unknown", "top camera stale.", "top")
RED, BLUE = (np.full(THUMBNAIL, colour, np.uint8).tobytes() for colour in ((200, 0, 0), (0, 0, 200)))


def moment(step, cause=None, score=0.2, camera="top", channel=FRESH, picture=RED, **changes):
    time, joints = 5000 + step / 30, (math.sin(step / 50), 1.0)
    session = Session("a", "policy", {"joints": 0.1, camera: 0.2})
    channels = {"joints": FRESH, camera: channel}
    contract = Contract(CONTRACT_VERSION, step, time, channels, joints, {camera: picture}, session)
    decision = Decision(
        time, "hold" if cause else "execute", joints, cause, {}, joints, 1, (Score("novelty", score),), 1.0
    )
    return contract, replace(decision, **changes)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def opened(browser, tmp_path):
    """Writes a report and opens it, and fails if it asks for anything but itself."""
    path, asked = tmp_path / "report.html", []
    with tab(browser) as page:
        page.on("request", lambda request: asked.append(request.url))

        def write_and_open(episodes, title="A run", layout=LAYOUT):
            write_report(path, title, layout, episodes)
            page.goto(path.as_uri())
            page.wait_for_selector("body[data-shown]")
            return page

        yield write_and_open
    assert [url for url in asked if not url.startswith(("data:", "blob:"))] == [path.as_uri()]


def drawn(page, name):
    """The points of each trace of this name."""
    return page.evaluate("(name) => chart.data.filter((t) => t.name === name).map(({x, y}) => ({x, y}))", name)


def shaded(page, name):
    """Where each shaded span of this name starts, in steps."""
    paths = page.evaluate("(name) => chart.layout.shapes.filter((s) => s.name === name).map((s) => s.path)", name)
    return [round(30 * float(span.split(",")[0])) for path in paths for span in path.split("M")[1:]]


def test_an_hour_loses_no_single_step(opened):
    odd = {
        20_001: {"cause": STALE},
        40_001: {"score": 7.0},
        60_001: {"score": math.inf},
        80_001: {"channel": replace(FRESH, valid=False)},
        90_001: {"channel": replace(FRESH, age=0.15)},
        100_001: {"proposed": (-1e300, math.nan)},
    }
    page = opened([("hour", (moment(step, **odd.get(step, {})) for step in range(108_000)))])
    assert (shaded(page, "hold"), shaded(page, "infinite"), shaded(page, "invalid")) == ([20_001], [60_001], [80_001])
    assert max(drawn(page, "score")[0]["y"]) == 7
    assert len(drawn(page, "score")[0]["y"]) < 2000
    assert max(drawn(page, "age")[1]["y"]) == 150
    assert min(drawn(page, "proposed")[0]["y"]) < -1e29
    assert "▲ +inf" in page.locator(".annotation-text").all_text_contents()

    page.click(".hold button")
    page.wait_for_selector(".hold.chosen")
    applied = drawn(page, "applied")[0]
    steps = np.rint(np.multiply(applied["x"], 30))
    assert steps[0] < 20_001 < steps[-1] and (np.diff(steps) == 1).all()
    assert applied["y"] == pytest.approx(np.sin(steps / 50), abs=1e-6)


def test_a_hold_shows_its_causes_and_pictures(opened):
    start, stopped = PIECE - 2, Cause("stopped", "operator", "unsafe", "stopped by the operator.")
    steps = [moment(step) for step in range(start)]
    steps += [moment(start, STALE, picture=BLUE), *((None, moment(start + n, STALE)[1]) for n in (1, 2, 3))]
    steps += [moment(start + 4, stopped, latched=True, shadow=True)]
    page = opened([("run", steps)])
    text = page.inner_text(".hold")
    for expected in ("top camera stale.", "sensor", "latched", f"steps {start} to {start + 4}", stopped.detail):
        assert expected in text
    assert page.is_visible("#shadow")
    colours = page.evaluate("""() => Promise.all([...document.images].map(async (image) => {
        await image.decode();
        const pen = new OffscreenCanvas(1, 1).getContext("2d");
        pen.drawImage(image, 0, 0);
        return [...pen.getImageData(0, 0, 1, 1).data.slice(0, 3)];
    }))""")
    assert np.allclose(colours, [(200, 0, 0), (0, 0, 200)], atol=4)
    assert max(drawn(page, "age")[0]["y"]) == pytest.approx(110), "with no contract, the last one grows older"

    box = page.locator("#chart").bounding_box()
    page.mouse.click(box["x"] + 600, box["y"] + 50)
    page.wait_for_selector(".hold.chosen")
    page.mouse.move(box["x"] + 300, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 50, steps=3)
    page.mouse.up()
    page.wait_for_function("() => chart.data[0].x[0] > 5")


def test_hostile_names_stay_text(opened):
    layout = Layout(HOSTILE, 30.0, (1.0,) * len(HOSTILE))
    episodes = []
    for name in HOSTILE:
        cause, scores = Cause(name, "sensor", "unknown", name, name), (Score(name, 0.5),)
        steps = [(*moment(n, cause, camera=name, scores=scores), {name: n, "<b>x</b>": 1}) for n in range(3)]
        episodes.append((name, steps))
    page = opened(episodes, HOSTILE[0], layout)
    assert page.title() == page.text_content("h1") == HOSTILE[0]
    for number, name in enumerate(HOSTILE):
        page.locator("#episodes a").nth(number).click()
        page.wait_for_selector(f"body[data-shown='{number}']")
        assert page.text_content("#label") == page.text_content(".hold p") == name
        assert "<b>x</b>" in page.locator(".annotation-text").all_text_contents()
        assert drawn(page, "value")[0]["y"] == [0, 1, 2]
        assert page.locator("[href=x], [src=x], #chart a").count() == 0


def test_many_episodes_open_at_the_first_hold_and_list_every_hold(opened, monkeypatch):
    monkeypatch.setattr(report, "PICTURED", 10)
    flapping = [moment(step, STALE if step % 2 else None) for step in range(100)]
    special = {0: [], 300: flapping, 400: flapping}
    page = opened((f"Episode {n}", special.get(n, flapping[:1])) for n in range(500))
    assert (page.text_content("#label"), page.text_content("#total")) == ("Episode 300", "100")
    assert page.locator(".pictures").count() == 10
    page.click("#later")
    assert "step 99" in page.locator(".hold").last.inner_text()
    for number, pictured in ((400, 1), (0, 0)):
        page.click(f"a[href='#{number}']")
        page.wait_for_selector(f"body[data-shown='{number}']")
        assert page.locator(".pictures").count() == pictured


def test_a_replay_is_reported_with_its_own_blocks(opened, starter):
    from contract_gateway.recordings.gate_file import read_gate
    from safety_gate.steps import Episode

    model = read_gate(starter / "pick.gate").model
    states = np.tile(model.start, (40, 1))
    actions = states.copy()
    actions[20, 0] += 500
    episode = Episode(states, actions)
    page = opened([("still", replay(model, episode))], layout=model.layout)
    assert 20 in shaded(page, "hold")
    assert page.locator(".hold > p:not(.faint)").all_text_contents() == [b.detail for b in blocks(model, episode)]


def test_memory_does_not_grow_with_the_run(tmp_path):
    held = []

    def flapping():
        tracemalloc.start()
        for step in range(5 * PIECE):
            if step % PIECE == 10:
                held.append(tracemalloc.get_traced_memory()[0])
            yield None, moment(step, STALE if step % 2 else None)[1]
        tracemalloc.stop()

    write_report(tmp_path / "long.html", "Long", LAYOUT, [("run", flapping())])
    assert held[-1] < held[2] + 50_000


def test_a_failed_run_keeps_the_earlier_report(tmp_path):
    def broken():
        yield moment(0)
        raise Refusal("damaged")

    path = tmp_path / "report.html"
    write_report(path, "Earlier \udcff", LAYOUT, [])
    with pytest.raises(Refusal, match="damaged"):
        write_report(path, "Later", LAYOUT, [("run", broken())])
    assert "Earlier" in path.read_text()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["pick.gate", "pick.gate/report.html"])
def test_a_bad_path_is_refused_before_any_work(tmp_path, name):
    (tmp_path / "pick.gate").write_text("a gate")
    with pytest.raises(Refusal, match="Choose another"):
        write_report(tmp_path / name, "A run", LAYOUT, iter(lambda: pytest.fail("an episode was read"), None))
    assert (tmp_path / "pick.gate").read_text() == "a gate"
