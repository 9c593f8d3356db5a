import numpy as np
import pytest

from contract_gateway.evaluation.view_faults import FAULTS, inject
from safety_gate import Episode
from safety_gate.errors import Refusal
from safety_gate.layout import THUMBNAIL

TOP, WRIST = np.random.default_rng(0).integers(0, 256, (2, 6, *THUMBNAIL), np.uint8)
EPISODE = Episode(np.zeros((6, 2)), np.zeros((6, 2)), {"top": TOP.copy(), "wrist": WRIST.copy()})


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_strikes_its_camera_from_its_step_and_leaves_the_recording(fault):
    views = inject(EPISODE, fault, 2, "wrist").views
    assert (views["wrist"] != WRIST).any(axis=(1, 2, 3)).tolist() == [False] * 2 + [True] * 4
    assert np.array_equal(views["top"][2:], (WRIST if fault == "swapped_cameras" else TOP)[2:])
    assert np.array_equal(views["wrist"], inject(EPISODE, fault, 2, "wrist").views["wrist"])
    assert np.array_equal(EPISODE.views["wrist"], WRIST)


@pytest.mark.parametrize("seed", range(8))
def test_a_cover_hides_a_tenth_and_a_knock_moves_the_view_by_15_percent(seed):
    assert (inject(EPISODE, "covered", seed=seed).views["top"] != TOP).any(axis=3).mean() == pytest.approx(0.1, 0.06)
    middle = inject(EPISODE, "knocked_camera", seed=seed).views["top"][:, 6:-6, 6:-6]
    moved = [np.roll(TOP, by, (1, 2))[:, 6:-6, 6:-6] for by in ((4, 0), (-4, 0), (0, 6), (0, -6))]
    assert any(np.array_equal(middle, one) for one in moved)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("fog",), "Pick from swapped_cameras"), (("hand", 0, "side"), "Pick from top, wrist"), (("hand", 6), "0 to 5")],
)
def test_a_fault_that_cannot_be_made_is_refused(arguments, message):
    with pytest.raises(Refusal, match=message):
        inject(EPISODE, *arguments)


def test_one_camera_cannot_be_swapped():
    with pytest.raises(Refusal, match="2 or more cameras"):
        inject(Episode(EPISODE.states, EPISODE.actions, {"top": TOP}), "swapped_cameras")
