"""Each limit of the core, from both sides. Times are exact in binary, so that "at the limit" means just that."""

import math
from dataclasses import replace as altered

import numpy as np
import pytest
from msgspec.structs import replace
from scene import FRESH, LAYOUT, LIMITS, START, Dial, Scene, line, model, moved

from safety_gate import Episode, Gate, causes
from safety_gate.channels import channel_fault, default_max_age, first_fault
from safety_gate.events import Proposed, Sensed
from safety_gate.latch import Latch
from safety_gate.limits import Limits, Workspace
from safety_gate.motion import Motion
from safety_gate.schedule import Schedule
from safety_gate.senses import Senses
from safety_gate.stall import Stall

SLOW = replace(LAYOUT, rate=20.0)  # silent after 0.125 s


@pytest.mark.parametrize(("rate", "joints", "camera"), [(30, 0.1, 0.2), (20, 0.125, 0.2), (5, 0.5, 0.5)])
def test_default_age_limits_widen_for_a_slow_channel(rate, joints, camera):
    assert (default_max_age("joints", rate), default_max_age("wrist", rate)) == (joints, camera)


@pytest.mark.parametrize(
    ("limits", "stale", "limit"), [({}, "joints", 0.1), ({}, "wrist", 0.2), ({"wrist": 0.5}, "wrist", 0.5)]
)
def test_the_robots_own_age_limits_apply_until_a_session_brings_its_own(limits, stale, limit):
    scene = Scene()
    scene.gate, scene.session = Gate(model(), max_age=limits), None
    scene.channels[stale] = replace(FRESH, age=9.0)
    assert scene.tick().cause.limit == limit


def test_a_robots_age_limit_stays_for_a_camera_that_the_session_does_not_read():
    scene = Scene()
    scene.gate, scene.session = Gate(model(), max_age={"wrist": 0.5}), replace(scene.session, max_age={"joints": 0.1})
    scene.channels["wrist"] = replace(FRESH, age=0.4)
    assert scene.tick(START).outcome == "execute"


@pytest.mark.parametrize(("name", "age"), [("joints", 0.08), ("wrist", 0.18)])
def test_a_channel_goes_on_ageing_between_ticks(name, age):
    scene = Scene().running()
    scene.channels[name] = replace(FRESH, age=age)
    assert scene.tick(line(START, 1, 9)).outcome == "execute"
    assert (scene.tick(silent=True).cause.kind, scene.decisions[-1].cause.channel) == ("stale", name)


def test_an_optional_camera_that_goes_stale_between_ticks_is_not_scored():
    scene = Scene()
    scene.session, scene.channels["wrist"] = replace(scene.session, optional=("wrist",)), replace(FRESH, age=0.18)
    scene.tick(line(START, 0, 9)), scene.tick(silent=True)
    assert [list(steps.views) for steps in scene.dial.asked] == [["wrist"], []]


def test_a_channel_is_judged_as_stamped_unless_time_has_passed():
    edge = replace(FRESH, age=0.2 - 0.002)
    assert (channel_fault("wrist", edge, 0.2), first_fault({"wrist": edge}, {"wrist": 0.2})) == (None, None)
    assert channel_fault("wrist", replace(FRESH, age=1.0, latency=0.75), 0.25).kind == "stale"


def test_the_gateway_is_silent_from_its_limit_on_and_a_repeated_tick_is_ignored():
    senses, channels, views = Senses(SLOW, {"joints": 1, "wrist": 1}), Scene().channels, Scene().views
    senses.take(Sensed(1.0, channels, START, views), 1.0)
    senses.take(Sensed(1.0, {}, None), 1.0)
    assert (senses.read(1.124)[1], senses.read(1.125)[1].kind) == (None, "gateway_silent")


@pytest.mark.parametrize(("gap", "outcome"), [(0.125, "execute"), (0.126, "hold")])
def test_the_gate_is_late_past_its_limit(gap, outcome):
    scene = Scene(layout=SLOW)

    def step(now, *events):
        return scene.gate.step(now, [Sensed(now, scene.channels, START, scene.views, scene.session), *events])

    assert step(1.0, Proposed("one", 1, 1.0, line(START, 0, 9))).time == 1.0
    assert step(1.0 + gap).outcome == outcome


@pytest.mark.parametrize(("lasting", "latched"), [(10.0, False), (10.001, True)])
def test_a_hold_latches_past_ten_seconds(lasting, latched):
    latch = Latch()
    latch.held(64.0, causes.NO_SESSION, fault=True)
    latch.expire(64.0 + lasting, causes.NO_SESSION)
    assert (latch.cause is not None) == latched


@pytest.mark.parametrize(("sixth", "latched"), [(73.999, True), (74.0, False)])
def test_only_the_last_six_holds_count_as_flapping(sixth, latched):
    latch = Latch()
    for now in (0.0, 20.0, 64.0, 65.0, 66.0, 67.0, 68.0, sixth):
        latch.moved()
        latch.held(now, causes.NO_SESSION, fault=True)
    assert (latch.cause is not None) == latched


@pytest.mark.parametrize(
    ("error", "wobble", "stalls"), [(12.0, 0.0, []), (12.1, 0.0, [15, 30]), (20.0, 1.0, [15, 30]), (20.0, 1.1, [])]
)
def test_a_stall_takes_error_no_progress_and_half_a_second_each_time(error, wobble, stalls):
    stall, poses = Stall(LAYOUT, LIMITS.stall), [moved(START, 0, wobble * (step % 2)) for step in range(32)]
    assert [step for step, pose in enumerate(poses) if stall.check(moved(pose, 0, error), pose)] == stalls


def test_an_arm_that_is_pushed_during_a_hold_is_no_stall():
    scene = Scene().running()
    scene.run(6)
    scene.position[0], scene.follow[0] = 50.0, 0.0
    assert not scene.run(40)[-1].latched


@pytest.mark.parametrize(("way", "ramping"), [(0.4, False), (0.5, True)])
def test_the_ramp_ends_once_the_command_has_caught_up(way, ramping):
    motion = Motion(LAYOUT)
    motion.move(moved(START, 0, way), START, LIMITS.speed)
    assert (motion.ramping, motion.command[0]) == (ramping, pytest.approx(0.4))


def test_a_first_command_opens_the_gripper_no_faster_than_it_closes_it():
    assert Scene().tick(moved(START, 5, 60)).command[5] == pytest.approx(START[5] + 6 + 0.4)


@pytest.mark.parametrize(("away", "due"), [(24.0, 1), (24.1, 0)])
def test_a_row_within_two_steps_gives_way_to_the_next(away, due):
    scene = Scene("teleoperation").running()
    scene.tick(line(moved(START, 0, away), 1, 2, joint=1))
    assert scene.tick().proposed[1] == START[1] + due


def scheduled(ran, rows, basis=0.0):
    """A schedule in which this many rows ran after time zero, and a proposal of that many rows."""
    schedule = Schedule(LAYOUT)
    schedule.load(Proposed("one", 1, 0.0, line(START, 0, ran)), None)
    for tick in range(ran + 2):  # the last two only repeat the last row
        schedule.advance(tick / 32)
    return schedule, Proposed("one", 2, basis, line(START, 1, rows))


@pytest.mark.parametrize(("ran", "rows", "admitted"), [(9, 1, True), (10, 1, False), (10, 2, True), (10, 0, True)])
def test_a_chunk_is_overtaken_once_it_ends_more_than_the_arms_lag_ago(ran, rows, admitted):
    schedule, proposal = scheduled(ran, rows)
    assert schedule.admits(altered(proposal, actions=proposal.actions.reshape(rows, 6)), "one", 1.0) == admitted


def test_every_row_that_ran_in_the_longest_latency_is_skipped():
    schedule, proposal = scheduled(91, 100)
    schedule.load(proposal, None)
    assert schedule.due[0] == 91


def test_drops_add_up():
    scene = Scene().running()
    assert [scene.tick(None, scene.proposal(START, session="old")).dropped for _ in range(2)] == [1, 2]
    scene.session = None
    assert scene.tick(START).dropped == 3


@pytest.mark.parametrize(
    ("path", "ran", "due"),
    [
        ([-1, 1], 0, 1),  # behind the last command
        ([1, 2, 3, 4], 3, 1),  # ahead of it: back as far as a gap of one degree
        ([1.1, 1.2, 1.3, 1.4], 3, 0),
        ([0, 5, 5, 6], 3, 2),  # never back through a pause
        ([-9, -1, -2, -3], 1, 1),  # it has turned back
    ],
)
def test_a_chunk_is_joined_at_the_row_that_goes_on_from_the_last_command(path, ran, due):
    schedule, proposal = scheduled(ran or 1, 1, basis=0.0 if ran else 1.0)
    schedule.load(altered(proposal, actions=np.array([moved(START, 0, pan) for pan in path])), START)
    assert len(path) - len(schedule.remaining) == due


def test_the_longest_chunk_runs():
    assert Scene().tick(line(START, 0, 1000)).outcome == "execute"


class Flat(Workspace):
    """Each of two arms is as high as one joint's value."""

    def heights(self, poses):
        return poses[..., :2]


def floored(floor, space=Flat):
    return altered(LIMITS, workspace=space(floor, (), np.ones(6), np.zeros(6)))


@pytest.mark.parametrize(
    ("rows", "now", "safe"),
    [
        ([[0, 5]], [5, 5], True),
        ([[-1, 5]], [5, 5], False),
        ([[-3, 5], [-2, 0]], [-3, 5], True),  # one arm stays under the floor, and the other above it
        ([[-3, -1], [5, 5]], [-3, 5], False),  # one arm's depth does not excuse the other
    ],
)
def test_each_arm_has_its_own_floor(rows, now, safe):
    assert (floored(0.0).floor_fault(np.array(rows, float), np.array(now, float)) is None) == safe


@pytest.mark.parametrize("sign", [1, -1])
def test_the_floor_judges_where_the_clamped_command_goes(sign):
    class Domed(Workspace):
        def heights(self, poses):
            return 105 - np.abs(poses[..., :1])

    limits, beyond = floored(0.0, Domed), moved(START, 0, sign * 120)
    assert limits.position_fault(LAYOUT.joints, beyond[None], START) is None
    assert limits.way_fault(START, beyond) is None


@pytest.mark.parametrize(("start", "end", "safe"), [(-6, 6, True), (-7, 7, False), (-1, 15, False)])
def test_the_way_is_searched_for_a_dip_when_it_is_longer_than_a_step(start, end, safe):
    class Notched(Workspace):
        def heights(self, poses):
            return np.abs(poses[..., :1]) - 0.01

    assert (floored(0.0, Notched).way_fault(moved(START, 0, start), moved(START, 0, end)) is None) == safe


def test_a_joint_that_hardly_moves_has_the_lowest_speed_limit_in_any_units():
    radians, still = replace(LAYOUT, degree=(math.radians(1),) * 6), np.zeros((2, 6))
    assert Limits.fit(radians, [Episode(still, still)]).speed == pytest.approx(math.radians(4))


def test_scorers_see_as_much_history_as_there_is_and_a_second_row():
    scene = Scene(dial=Dial(history=3))
    scene.run(5, START), scene.tick(line(START, 1, 2))
    assert [len(steps.states) for steps in scene.dial.asked] == [1, 2, 3, 4, 4, 4]
    assert scene.dial.asked[-1].ahead.tolist() == [moved(START, 0, 1).tolist()]


def test_joints_that_went_stale_between_ticks_are_no_measurement():
    senses = Senses(LAYOUT, {})
    senses.take(Sensed(1.0, {"joints": replace(FRESH, age=0.08)}, START), 1.0)
    assert (senses.read(1.0)[0] is None, senses.read(1.03)[0] is None) == (False, True)
