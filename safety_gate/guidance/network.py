"""A small multilayer perceptron, and Adam to fit it. The losses here are our own, so the caller gives the gradient."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from safety_gate.layout import Floats
from safety_gate.scorers.base import Arrays

Rows = NDArray[np.intp]
Slope = Callable[[Floats, Rows], Floats]  # a batch's outputs and its rows, to the loss's gradient at those outputs

BATCH = 128
RATE = 4e-3


class Network:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self._layers = [(arrays[f"weights{at}"], arrays[f"bias{at}"]) for at in range(len(arrays) // 2 - 1)]

    def __call__(self, inputs: Floats) -> Floats:
        """(..., outputs) for (..., inputs)."""
        return self._activations(inputs)[-1].astype(float)

    @classmethod
    def fit(
        cls, inputs: Floats, widths: Sequence[int], slope: Slope, steps: int, random: np.random.Generator
    ) -> "Network":
        """`widths` are those of the hidden layers, then of the output, which starts at zero."""
        arrays = {"centre": inputs.mean(axis=0), "scale": inputs.std(axis=0) + 0.1}
        for at, shape in enumerate(itertools.pairwise([inputs.shape[1], *widths])):
            arrays[f"weights{at}"] = random.normal(0, math.sqrt(2 / shape[0]), shape) * (at < len(widths) - 1)
            arrays[f"bias{at}"] = np.zeros(shape[1])
        network = cls({name: array.astype(np.float32) for name, array in arrays.items()})
        parameters = [array for layer in network._layers for array in layer]
        moments = [np.zeros((2, *array.shape), np.float32) for array in parameters]
        for step in range(1, steps + 1):
            rate = RATE * (1 - step / steps) * math.sqrt(1 - 0.99**step) / (1 - 0.9**step)
            rows = random.integers(len(inputs), size=BATCH)
            gradients = network._gradients(inputs, rows, slope)
            for array, (mean, square), gradient in zip(parameters, moments, gradients, strict=True):
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient * gradient + 1e-16 - square)  # never denormal, which is slow
                array -= rate * mean / np.sqrt(square)
        return network

    def _activations(self, inputs: Floats) -> list[NDArray[Any]]:
        values = [((inputs - self.arrays["centre"]) / self.arrays["scale"]).astype(np.float32)]
        for weights, bias in self._layers[:-1]:
            values.append(np.maximum(values[-1] @ weights + bias, 0))
        weights, bias = self._layers[-1]
        return [*values, values[-1] @ weights + bias]

    def _gradients(self, inputs: Floats, rows: Rows, slope: Slope) -> list[NDArray[Any]]:
        *values, outputs = self._activations(inputs[rows])
        back = (slope(outputs, rows) / len(rows)).astype(np.float32)
        gradients: list[NDArray[Any]] = []
        for (weights, _), before in zip(reversed(self._layers), reversed(values), strict=True):
            gradients[:0] = before.T @ back, back.sum(axis=0)
            back = back @ weights.T * (before > 0)
        return gradients
