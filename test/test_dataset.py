import json
import os
import shutil

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from contract_gateway.contract.images import thumbnail
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.dataset_info import SO_JOINTS
from contract_gateway.recordings.dataset_writer import DatasetWriter
from contract_gateway.recordings.names import canonical, canonical_names
from contract_gateway.recordings.video import Clip
from safety_gate.errors import Refusal

SIZE = (160, 120)
LENGTHS = (13, 20)
VIDEO = "videos/observation.images.top/chunk-000/file-001.mp4"


def picture(step):
    colours = np.random.default_rng(step).integers(30, 225, (3, 4, 3), np.uint8)
    return cv2.resize(colours, SIZE)


def vector(index, step):
    return 100 * index + step + np.arange(6) / 8


def write(folder, cameras=("top", "wrist")):
    with DatasetWriter(folder, SO_JOINTS, 30.0, dict.fromkeys(cameras, SIZE)) as writer:
        for index, length in enumerate(LENGTHS):
            for step in range(length):
                frames = dict.fromkeys(cameras, picture(100 * index + step))
                writer.add(vector(index, step), -vector(index, step), frames)
            writer.end_episode(f"<b>tâche</b> {index}")
    return folder


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "user" / "pick")


def edit_info(root, **changes):
    path = root / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def version_2(root, states, actions, state_names, action_names, version="v2.1", columns=None, features=None):
    """One episode with no index columns, and a byte order mark on its text files."""
    info = {"codebase_version": version, "fps": 30, "data_path": "data/{episode_chunk:03d}/{episode_index:06d}.parquet"}
    info["features"] = {
        "observation.state": {"dtype": "float32", "shape": [len(states[0])], "names": state_names},
        "action": {"dtype": "float32", "shape": [len(actions[0])], "names": action_names},
        **(features or {}),
    }
    (root / "meta").mkdir()
    (root / "data/000").mkdir(parents=True)
    (root / "meta/info.json").write_text(json.dumps(info), "utf-8-sig")
    episode = {"episode_index": 0, "length": len(states), "tasks": ["pick"]}
    (root / "meta/episodes.jsonl").write_text(json.dumps(episode) + "\r\n\r\n", "utf-8-sig")
    table = pa.table({"observation.state": states, "action": actions, **(columns or {})})
    pq.write_table(table, root / "data/000/000000.parquet", row_group_size=2)
    return Dataset(root)


def test_spellings_of_a_joint_meet_and_two_arms_stay_apart():
    assert {canonical(name) for name in ("gripper", "gripper.pos", "main_gripper", "gripper_joint")} == {"gripper"}
    distinct = ("left_gripper", "right_gripper", "gripper.vel", "joint_1", "1", "leader_jaw", "follower_jaw")
    assert canonical_names(distinct) == distinct


def test_what_is_written_is_read_back(root):
    dataset = Dataset(root)
    assert (dataset.schema.joints, dataset.schema.rate, dataset.schema.units) == (SO_JOINTS, 30, None)
    assert dataset.schema.cameras == {"top": SIZE, "wrist": SIZE}
    assert [(dataset.length(n), dataset.task(n)[-3:]) for n in dataset.indices] == [(13, "> 0"), (20, "> 1")]
    episode = dataset.episode(1, ["top"])
    assert np.array_equal(episode.states, [vector(1, step) for step in range(20)])
    assert np.array_equal(episode.actions, -episode.states) and episode.states.dtype == np.float64
    error = episode.views["top"] - np.array([thumbnail(picture(100 + step)) for step in range(20)], float)
    assert np.abs(error).mean() < 2 and np.abs(error.mean((0, 1, 2))).max() < 0.6
    episode.actions[:] = 0
    assert dataset.episode(1).actions.all()


@pytest.mark.parametrize(
    ("state_names", "action_names", "joints", "state"),
    [
        (["b.vel", "b.pos", "a.pos"], ["a.pos", "b.pos"], ("a", "b"), [3, 2]),
        ({"motors": ["main_b", "main_a"]}, {"motors": ["a_joint", "b_joint"]}, ("a", "b"), [2, 1]),
        ({"a": 1, "b": 0}, [["a", "b"]], ("a", "b"), [2, 1]),
        (None, None, ("joint_0", "joint_1"), [1, 2]),
        (["a", "b"], None, ("a", "b"), [1, 2]),
    ],
)
@pytest.mark.parametrize("version", ["v2.0", "v2.1"])
def test_columns_are_matched_by_name(tmp_path, state_names, action_names, joints, state, version):
    dataset = version_2(tmp_path, [[1, 2, 3][: max(state)]], [[7, 8]], state_names, action_names, version)
    assert dataset.schema.joints == joints
    assert (dataset.episode(0).states.tolist(), dataset.episode(0).actions.tolist()) == ([state], [[7, 8]])


def test_two_arms_have_twelve_joints(tmp_path):
    names = [f"{side}_{joint}.pos" for side in ("left", "right") for joint in SO_JOINTS]
    dataset = version_2(tmp_path, [list(range(12))], [list(range(12))], names[::-1], names)
    assert len(set(dataset.schema.joints)) == 12
    assert dataset.episode(0).states.tolist() == [list(range(12))[::-1]]


def test_actions_that_are_not_joint_targets_are_refused(tmp_path):
    with pytest.raises(Refusal, match=r"ee\.x are not in the state"):
        version_2(tmp_path, [[1]], [[1]], ["a"], ["ee.x"])


def test_nan_and_null_rows_keep_their_place(tmp_path):
    dataset = version_2(tmp_path, [[1.0, 2.0], None, [np.nan, None], [3.0, 6.0]], [[0, 0]] * 4, None, None)
    np.testing.assert_array_equal(dataset.episode(0).states, [[1, 2], [np.nan] * 2, [np.nan] * 2, [3, 6]])
    assert (dataset.statistics.mean, dataset.statistics.std) == ((2, 4), (1, 2))


def test_pictures_in_the_table_are_read_and_depth_is_noted(tmp_path):
    frames = [picture(0), picture(1), picture(1), picture(1), picture(2)]
    frames[3][0, 0, 0] += 1  # too little to show in a thumbnail
    cells = [{"bytes": cv2.imencode(".png", frame[..., ::-1])[1].tobytes(), "path": None} for frame in frames]
    features = {
        "observation.image": {"dtype": "image", "shape": [3, 120, 160]},
        "observation.images.far": {"dtype": "image", "shape": [120, 160, 1], "info": {"is_depth_map": True}},
    }
    dataset = version_2(tmp_path, [[1]] * 5, [[1]] * 5, None, None, "v2.1", {"observation.image": cells}, features)
    assert dataset.schema.cameras == {"image": SIZE} and "far is a depth camera" in dataset.notes[0]
    assert np.array_equal(list(dataset.frames(0, "image")), frames)
    assert [changed for _, changed in dataset.views(0, "image")] == [True, True, False, True, True]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "cut off"),
    ],
)
def test_a_lost_video_is_named_with_the_ways_on(root, spoil, cause):
    spoil(root / VIDEO)
    dataset = Dataset(root)
    with pytest.raises(Refusal, match=f"top: .*{cause}") as refusal:
        dataset.require([0, 1], ["top", "wrist"])
    assert all(part in str(refusal.value) for part in (VIDEO, "--cameras wrist", "--episodes 0", "--cameras none"))
    with pytest.raises(Refusal, match=cause):
        dataset.episode(1, ["top"])
    dataset.require([0], ["top", "wrist"])
    dataset.require([0, 1], ["wrist"])


def test_a_short_video_is_refused(root):
    shutil.copy(root / VIDEO.replace("001", "000"), root / VIDEO)
    with pytest.raises(Refusal, match="13 of the 20 frames"):
        Dataset(root).episode(1, ["top"])


def test_unknown_episodes_and_cameras_are_refused_with_the_known_ones(root):
    with pytest.raises(Refusal, match=r"no episode 2-3.*--episodes 0-1"):
        Dataset(root).require(range(4), [])
    with pytest.raises(Refusal, match=r"'side'.*--cameras top,wrist"):
        Dataset(root).require([0], ["side"])


def test_a_near_miss_of_the_path_says_what_to_pass(root, monkeypatch):
    for near in (root / "meta", root / "meta/info.json", root.parent, root.parents[1]):
        with pytest.raises(Refusal) as refusal:
            Dataset(near)
        assert f"Pass {root}." in str(refusal.value)
    monkeypatch.setenv("HOME", str(root.parent))
    assert Dataset("~/pick").indices == (0, 1)


@pytest.mark.parametrize(
    "change",
    [
        {"data_path": "../other/{file_index}.parquet"},
        {"video_path": "/videos/{video_key}.mp4"},
        {"data_path": "{file_index.real}"},
        {"data_path": "{unknown}"},
        {"codebase_version": "v1.6"},
        {"fps": 0},
        {"features": {}},
    ],
)
def test_a_bad_info_file_is_refused(root, change):
    edit_info(root, **change)
    with pytest.raises(Refusal):
        Dataset(root)


@pytest.mark.parametrize("file", ["meta/info.json", "meta/episodes/chunk-000/file-000.parquet", "data/*/*001.parquet"])
def test_a_cut_off_file_is_named(root, file):
    [path] = root.glob(file)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(Refusal, match=f"{path.name} is damaged"):
        Dataset(root).episode(1)


@pytest.mark.parametrize("indexed", [True, False])
def test_episodes_that_share_a_file_are_told_apart(root, indexed):
    first, second = sorted(root.glob("data/*/*"))
    table = pa.concat_tables([pq.read_table(first), pq.read_table(second)])
    pq.write_table(table if indexed else table.select(["action", "observation.state"]), first)
    second.unlink()
    if not indexed:  # with an index column, even a stale list of episodes will do
        edit_info(root, data_path=str(first.relative_to(root)))
    assert np.array_equal(Dataset(root).episode(1).states, [vector(1, step) for step in range(20)])


@pytest.mark.parametrize(("matrix", "full"), [(5, False), (5, True), (1, False), (1, True)])
def test_a_videos_colour_matrix_and_range_are_heeded(tmp_path, matrix, full):
    rgb = np.array([200, 60, 30])
    red, blue = (0.2126, 0.0722) if matrix == 1 else (0.299, 0.114)
    luma = rgb @ [red, 1 - red - blue, blue]
    chroma = np.array([(rgb[2] - luma) / (2 - 2 * blue), (rgb[0] - luma) / (2 - 2 * red)])
    yuv = np.round([luma, *(128 + chroma)] if full else [16 + luma * 219 / 255, *(128 + chroma * 224 / 255)])
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "1"})
        stream.width, stream.height = SIZE
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 1 + full
        planes = np.repeat(yuv.astype(np.uint8), [19200, 4800, 4800]).reshape(180, 160)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")) + stream.encode(None))
    [(small, _)] = Clip(tmp_path / "a.mp4", 0, 1, 1, 30).views()
    assert np.abs(small - rgb).max() <= 3


def test_public_datasets_are_read_whole(data):
    paths = list(data.rglob("meta/info.json"))
    assert len(paths) >= 6
    for path in paths:
        dataset = Dataset(path.parents[1])
        assert dataset.schema.joints == SO_JOINTS
        stored = pa.concat_tables(map(pq.read_table, sorted(dataset.root.glob("data/*/*"))))["action"].to_pylist()
        assert np.array_equal(np.concatenate([dataset.episode(index).actions for index in dataset.indices]), stored)
    assert Dataset(data / "fengnian-v21/first-test-3").missing_videos() == {"phone": [0]}


def test_thumbnails_and_repeats_of_public_video_match_the_full_frames(data):
    dataset = Dataset(data / "marelli-telerobot")
    assert next(dataset.frames(0, "wrist")).shape == (480, 640, 3)  # H.264; the next two share an AV1 file
    frames = [frame for index in (1, 2) for frame in dataset.frames(index, "wrist")]
    with av.open(str(dataset.root / "videos/observation.images.wrist/chunk-000/file-001.mp4")) as container:
        decoded = [cv2.cvtColor(frame.to_ndarray(), cv2.COLOR_YUV2RGB_I420) for frame in container.decode(video=0)]
    assert len(frames) == len(decoded) and all(map(np.array_equal, frames, decoded))
    smalls, changes = zip(*dataset.views(1, "wrist"), strict=True)
    error = np.array(smalls, float) - [thumbnail(frame) for frame in frames[:100]]
    assert np.abs(error).mean() < 0.3 and np.abs(error.mean((0, 1, 2))).max() < 0.3
    assert list(changes[1:]) == [not np.array_equal(frames[n], frames[n + 1]) for n in range(99)]


def test_the_writer_overwrites_nothing_and_keeps_ended_episodes(root, tmp_path):
    with pytest.raises(Refusal, match="not empty"):
        write(root)
    for ended in (0, 1):  # a try that ended no episode leaves the folder free
        with pytest.raises(Refusal, match="from top"), DatasetWriter(tmp_path / "b", "a", 30, {"top": SIZE}) as writer:
            for _ in range(ended):
                writer.add([1], [1], {"top": picture(0)})
                writer.end_episode("kept")
            writer.add([2], [2], {"top": picture(1)})
            writer.add([3], [3], {})
    assert Dataset(tmp_path / "b").indices == (0,) and len(list(tmp_path.glob("b/videos/*/*/*"))) == 1


def assert_agrees_with_lerobot(root):
    lerobot = pytest.importorskip("lerobot.datasets.lerobot_dataset")
    theirs, ours = lerobot.LeRobotDataset("local/pick", root=root, video_backend="pyav"), Dataset(root)
    assert len(theirs) == sum(LENGTHS)
    episode = ours.episode(1)
    for camera in ours.schema.cameras:
        for step, frame in enumerate(ours.frames(1, camera)):
            item = theirs[LENGTHS[0] + step]
            assert np.array_equal(item["action"], episode.actions[step]) and item["task"] == ours.task(1)
            assert np.array_equal(item["observation.state"], episode.states[step])
            assert np.abs(item[f"observation.images.{camera}"].permute(1, 2, 0).numpy() * 255 - frame).mean() < 2
    np.testing.assert_allclose(theirs.meta.stats["observation.state"]["mean"], ours.statistics.mean, 1e-4)
    np.testing.assert_allclose(theirs.meta.stats["observation.state"]["std"], ours.statistics.std, 1e-4)
    assert theirs.meta.stats["observation.images.top"]["mean"].shape == (3, 1, 1)


def test_lerobot_loads_what_we_write(root):
    assert_agrees_with_lerobot(root)


def test_we_read_what_lerobot_writes(tmp_path):
    lerobot = pytest.importorskip("lerobot.datasets.lerobot_dataset")
    joints = {"dtype": "float32", "shape": (6,), "names": [f"{joint}.pos" for joint in SO_JOINTS]}
    camera = {"shape": (120, 160, 3), "names": ["height", "width", "channels"]}
    cameras = {
        "observation.images.top": camera | {"dtype": "video"},
        "observation.images.b": camera | {"dtype": "image"},
    }
    features = {"action": joints, "observation.state": joints, **cameras}
    theirs = lerobot.LeRobotDataset.create("local/pick", 30, features, root=tmp_path / "a", video_backend="pyav")
    for index, length in enumerate(LENGTHS):
        for step in range(length):
            state, frames = vector(index, step).astype(np.float32), dict.fromkeys(cameras, picture(100 * index + step))
            theirs.add_frame({"action": -state, "observation.state": state, "task": f"task {index}", **frames})
        theirs.save_episode()
    theirs.finalize()
    # As root, the AV1 encoder leaves this thread at real-time priority, which would starve other tests' nodes.
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    assert list(Dataset(tmp_path / "a").schema.cameras) == ["top", "b"]
    assert_agrees_with_lerobot(tmp_path / "a")
