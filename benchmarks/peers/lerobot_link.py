"""LeRobot's own remote inference client and server, with raw frames. Its Zenoh settings turn all scouting off.

The model answers at once, and LeRobot is spared its pre- and post-processing.
"""

import sys
import time

import torch
from lerobot.inference import (
    ActionChunk,
    ActionProvenance,
    ChunkRequest,
    ExecutionMode,
    FeatureSpec,
    ObservationSnapshot,
    PolicyCapabilities,
    RemoteInferenceConfig,
)
from lerobot.policies.rtc.action_queue import QueueSnapshot
from lerobot.remote_inference import PolicyServer, RemoteClient, SessionWorker
from lerobot.transport import ZenohConfig, ZenohTransport
from turn import CHUNK, STATE, frames, start_server, take_turns

NAME, MODE = "speed", ExecutionMode.CHUNK
ACTION = FeatureSpec("action", STATE.shape, "float32", semantics=NAME)
FEATURES = (
    FeatureSpec("observation.state", STATE.shape, "float32", semantics=NAME),
    *(FeatureSpec(name, frame.shape, "uint8", "rgb", semantics=NAME) for name, frame in frames(0).items()),
)


class AtOnce:
    capabilities = PolicyCapabilities((MODE,), len(CHUNK), len(CHUNK), 1 / 30, FEATURES, ACTION)

    def predict(self, observation: ObservationSnapshot, **_: object) -> ActionChunk:
        return ActionChunk(None, torch.from_numpy(CHUNK), ActionProvenance(observation.capture_time, NAME), len(CHUNK))

    def reset(self, **_: object) -> None:
        pass


def serve(port: int) -> None:
    worker = SessionWorker(AtOnce(), deployment=NAME, artifact_identity=NAME, semantics=NAME, idle_timeout_s=600)
    PolicyServer(worker, ZenohTransport(ZenohConfig(listen_endpoints=[f"tcp/127.0.0.1:{port}"]))).serve()


def infer(turn: int, pictures: dict) -> None:
    now, features = time.monotonic(), {"observation.state": STATE, **pictures}
    observation = ObservationSnapshot(features, now, NAME, observation_id=str(turn), action_cursor=0)
    client.infer(ChunkRequest(observation, QueueSnapshot(0, 0, 0, None, None, ()), str(turn), 0, MODE, 0, now))


if __name__ == "__main__":
    start_server(serve, port := int(sys.argv[1]))
    client = RemoteClient.connect(
        RemoteInferenceConfig(endpoint=f"tcp/127.0.0.1:{port}", deployment=NAME, semantics=NAME)
    )
    client.admit(features=FEATURES, action_feature=ACTION, semantics=NAME, action_interval=1 / 30, mode=MODE.value)
    take_turns(infer)
