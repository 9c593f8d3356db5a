"""Teaches the student scorer's network to give, from a thumbnail, the features that a teacher finds in the frame."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import numpy as np
import torch

from contract_gateway.contract.images import thumbnail
from contract_gateway.evaluation import view_faults
from contract_gateway.progress import bars
from contract_gateway.recordings.selection import Episodes
from contract_gateway.training.teacher import Teacher
from safety_gate.layout import Pixels
from safety_gate.scorers.base import Arrays
from safety_gate.scorers.student import LAYERS, Student, patches
from safety_gate.sight import Singles

EPISODES = 8  # at most are decoded a second time for their full frames
FEATURES = 16  # the teacher's principal components that the student learns
HIDDEN = 48
STEPS, BATCH = 1500, 256
EXPOSURES = (0.8, 1.0, 1.1, 1.25)
# Half of the lessons are spoilt, or the student would know nothing of what is not in the demonstrations.
SPOILERS = (view_faults.cover, view_faults.hand, view_faults.cover, view_faults.knock, view_faults.another_scene)


def distil(teacher: Teacher, dataset: Episodes, indices: Sequence[int], cameras: Sequence[str]) -> type[Student]:
    """The student scorer, ready to be fitted. The teacher sees a bounded sample of these episodes, once."""
    random = np.random.default_rng(0)
    pictures, features = [], []
    frames = _sample(dataset, indices, cameras, teacher.lessons // 2)
    with bars() as progress:
        for frame in progress.track(frames, teacher.lessons // 2, description="Asking the teacher"):
            for lesson in (frame, SPOILERS[random.integers(len(SPOILERS))](frame[None], random)[0]):
                pictures.append(thumbnail(lesson))
                features.append(teacher.features(lesson))
    return Student.taught(train(np.array(pictures), np.array(features)))


def train(pictures: Pixels, features: Singles) -> Arrays:
    """The network that maps N thumbnails to the main components of their (N, patches, width) features."""
    exposed = [patches((pictures * gain).clip(0, 255).astype(np.uint8)) for gain in EXPOSURES]
    inputs = torch.from_numpy(np.array(exposed)).flatten(1, 2)
    targets = torch.from_numpy(features - features.mean(axis=(0, 1))).flatten(0, 1)
    targets = targets @ torch.linalg.eigh(targets.T @ targets).eigenvectors[:, -FEATURES:]
    targets /= targets.square().sum(1).mean().sqrt() + 1e-9

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        widths = (inputs.shape[2], *[HIDDEN] * (LAYERS - 1), targets.shape[1])
        layers = [torch.nn.Linear(*pair) for pair in pairwise(widths)]
        network = torch.nn.Sequential(*[part for layer in layers for part in (layer, torch.nn.ReLU())][:-1])
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=STEPS)
        for rows in torch.randint(len(targets), (STEPS, BATCH)):
            # Exposure, shading and the colour of the light must change nothing.
            light = 1 + 0.07 * torch.randn(BATCH, 1, 1) + 0.02 * torch.randn(BATCH, 1, 3)
            shown = inputs[torch.randint(len(EXPOSURES), (BATCH,)), rows].view(BATCH, -1, 3)
            varied = ((shown + 1) * light - 1).flatten(1)
            optimiser.zero_grad()
            (network(varied) - targets[rows]).square().sum(1).mean().backward()
            optimiser.step()
            schedule.step()
    return {
        f"{name}{at}": values.detach().contiguous().numpy()
        for at, layer in enumerate(layers)
        for name, values in (("weights", layer.weight.T), ("bias", layer.bias))
    }


def _sample(dataset: Episodes, indices: Sequence[int], cameras: Sequence[str], count: int) -> Iterator[Pixels]:
    """At most `count` full frames, spread over the cameras, some of the episodes and their length."""
    chosen = indices[:: -(-len(indices) // EPISODES)]
    clips = [(index, camera) for index in chosen for camera in cameras][:count]
    each = count // len(clips)
    for number, (index, camera) in enumerate(clips):
        stride = max(1, dataset.length(index) // each)
        first = number * stride // len(clips)  # so that no two clips are sampled at the same stages of the task
        yield from islice(dataset.frames(index, camera), first, first + each * stride, stride)
