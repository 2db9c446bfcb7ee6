"""``PolicyNetwork`` in numba: its actions, and an epoch of single-sample steps.

θ is flat, in the order of the module's parameters: the log standard deviations, then each layer's weight and bias.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from rlbias_core._checks import Array
from rlbias_core._compiled import compiled
from rlbias_core._torch.calling import is_stock
from rlbias_core._torch.parameters import flatten, trainable
from rlbias_core._torch.probe import FEW, close
from rlbias_core._waiting import slices
from rlbias_core.policy.network import HIDDEN, PolicyNetwork, Spaces
from rlbias_core.policy.probe import probe_log_probability, probe_samples

# Sums may be reordered, but infinities and NaN keep their meaning: a run that overflows must show it.
fast = compiled(error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})
SGD, MOMENTUM, RMSPROP, ADAM = range(4)
NOISE_STEPS = 32  # steps whose noise is drawn at once


class Settings(NamedTuple):
    """An epoch's settings, and the number of steps that the optimiser has already taken."""

    optimizer: int
    lr: float
    momentum: float
    kl: float
    reverse_kl: float
    taken: int


@fast
def _layers(theta: Array, inputs: int, outputs: int) -> tuple[Array, Array, Array, Array]:
    """Return views of the log standard deviations and the three layers."""
    third = len(theta) - outputs * (HIDDEN + 1)
    second = third - HIDDEN * (HIDDEN + 1)
    first = second - HIDDEN * (inputs + 1)
    return theta[:first], theta[first:second], theta[second:third], theta[third:]


@compiled(inline="always")
def _dense(layer: Array, x: Array, out: Array, inputs: int, outputs: int, rectify: bool) -> None:
    for j in range(outputs):
        total = layer[np.uint64(outputs * inputs + j)]
        for i in range(inputs):
            total += layer[np.uint64(j * inputs + i)] * x[i]
        out[j] = 0.0 if rectify and total < 0 else total


@compiled(inline="always")
def _backward(layer: Array, x: Array, back: Array, slope: Array, below: Array, inputs: int, outputs: int) -> None:
    """Write a layer's gradient into ``slope``, and the signal for the ReLU units before it into ``below``."""
    for i in range(len(below)):
        below[i] = 0.0
    for j in range(outputs):
        signal = back[j]
        slope[np.uint64(outputs * inputs + j)] = signal
        for i in range(inputs):
            slope[np.uint64(j * inputs + i)] = signal * x[i]
        for i in range(len(below)):
            below[i] += signal * layer[np.uint64(j * inputs + i)]
    for i in range(len(below)):
        below[i] *= x[i] > 0


@fast
def outputs_of(theta: Array, observations: Array, outputs: int) -> Array:
    """Return the logits, or the Gaussian's mean, for each row."""
    n, inputs = observations.shape
    _, first, second, third = _layers(theta, inputs, outputs)
    h1 = np.empty(HIDDEN)
    h2 = np.empty(HIDDEN)
    result = np.empty((n, outputs))
    for k in range(n):
        _dense(first, observations[k], h1, inputs, HIDDEN, True)
        _dense(second, h1, h2, HIDDEN, HIDDEN, True)
        _dense(third, h2, result[k], HIDDEN, outputs, False)
    return result


@fast
def act(theta: Array, observations: Array, noise: Array, rows: Array, discrete: bool) -> Array:
    """Return actions (N, components) from some rows of noise: Gumbel if discrete, otherwise standard normal."""
    result = outputs_of(theta, observations, noise.shape[1])
    for k in range(len(result)):
        for j in range(noise.shape[1]):
            result[k, j] += noise[rows[k], j] * (1.0 if discrete else math.exp(theta[j]))
        if discrete:
            result[k, 0] = result[k].argmax()
    return result[:, :1] if discrete else result


@fast
def _log_pi(output: Array, log_std: Array, action: Array, back: Array, std_slope: Array) -> float:
    """Return ln π(a | s), and write its slopes in the network's output and in the log standard deviations."""
    if not len(log_std):
        top = output.max()
        total = 0.0
        for j in range(len(output)):
            back[j] = math.exp(output[j] - top)
            total += back[j]
        for j in range(len(output)):
            back[j] = (j == action[0]) - back[j] / total
        return output[int(action[0])] - top - math.log(total)
    total = 0.0
    for j in range(len(output)):
        precision = math.exp(-log_std[j])
        z = (action[j] - output[j]) * precision
        back[j] = z * precision
        std_slope[j] = z * z - 1
        total -= z * z / 2 + log_std[j] + math.log(2 * math.pi) / 2
    return total


def log_probabilities(theta: Array, observations: Array, actions: Array, outputs: int) -> Array:
    """Return ln π(a | s) for each row."""
    result = np.empty(len(actions))
    for rows in slices(len(actions), cost=len(theta)):
        result[rows] = _log_probabilities(theta, observations[rows], actions[rows], outputs)
    return result


@fast
def _log_probabilities(theta: Array, observations: Array, actions: Array, outputs: int) -> Array:
    log_std = _layers(theta, observations.shape[1], outputs)[0]
    output = outputs_of(theta, observations, outputs)
    result = np.empty(len(actions))
    spare = np.empty(outputs)
    for k in range(len(actions)):
        result[k] = _log_pi(output[k], log_std, actions[k], spare, spare)
    return result


def take_epoch(
    theta: Array, moments: Array, samples: tuple[Array, ...], order: Array, outputs: int, s: Settings
) -> None:
    """Take one step on each sample of ``order``. This moves θ and the optimiser's two rows of moments."""
    fades = (0.9**s.taken, 0.999**s.taken)  # what is left of Adam's zero start, in each moment
    for steps in slices(len(order), cost=len(theta)):
        fades = _take_steps(theta, moments, samples, order[steps], outputs, s, steps.start, fades)


@fast
def _take_steps(
    theta: Array,
    moments: Array,
    samples: tuple[Array, ...],
    order: Array,
    outputs: int,
    s: Settings,
    first_step: int,
    fades: tuple[float, float],
) -> tuple[float, float]:
    """Take a slice of an epoch's steps, and return the fades for the next."""
    observations, actions, old, advantages, weights = samples
    inputs = observations.shape[1]
    mean = moments[0]
    square = moments[1]
    score = np.zeros_like(theta)
    log_std, first, second, third = _layers(theta, inputs, outputs)
    d_log_std, d_first, d_second, d_third = _layers(score, inputs, outputs)
    h1 = np.empty(HIDDEN)
    h2 = np.empty(HIDDEN)
    output = np.empty(outputs)
    back = np.empty(outputs)
    back2 = np.empty(HIDDEN)
    back1 = np.empty(HIDDEN)
    nothing = np.empty(0)
    fade1, fade2 = fades
    for step, k in enumerate(order, first_step):
        x = observations[k]
        _dense(first, x, h1, inputs, HIDDEN, True)
        _dense(second, h1, h2, HIDDEN, HIDDEN, True)
        _dense(third, h2, output, HIDDEN, outputs, False)
        log_ratio = _log_pi(output, log_std, actions[k], back, d_log_std) - old[k]
        _backward(third, h2, back, d_third, back2, HIDDEN, outputs)
        _backward(second, h1, back2, d_second, back1, HIDDEN, HIDDEN)
        _backward(first, x, back1, d_first, nothing, inputs, HIDDEN)
        # The gradient of Estimator.objective is this number times the score function, ∇ ln π.
        coefficient = weights[k] * (math.exp(log_ratio) * (advantages[k] - s.reverse_kl * (log_ratio + 1)) + s.kl)
        if s.optimizer == SGD:
            for i in range(len(theta)):
                theta[i] += s.lr * coefficient * score[i]
        elif s.optimizer == MOMENTUM:
            for i in range(len(theta)):
                mean[i] = s.momentum * mean[i] + coefficient * score[i]
                theta[i] += s.lr * mean[i]
        elif s.optimizer == RMSPROP:
            for i in range(len(theta)):
                square[i] = 0.99 * square[i] + 0.01 * (coefficient * score[i]) ** 2
                theta[i] += s.lr * coefficient * score[i] / (math.sqrt(square[i]) + 1e-8)
        else:
            fade1 = 0.9 * fade1 * (fade1 > 1e-20)
            fade2 = 0.999 * fade2 * (fade2 > 1e-20)
            lr = s.lr / (1 - fade1)
            stretch = 1 / (1 - fade2)
            for i in range(len(theta)):
                mean[i] = 0.9 * mean[i] + 0.1 * coefficient * score[i]
                square[i] = 0.999 * square[i] + 0.001 * (coefficient * score[i]) ** 2
                theta[i] += lr * mean[i] / (math.sqrt(square[i] * stretch) + 1e-8)
        if step % 512 == 0:  # an idle unit's moments decay into denormal numbers, which slow a CPU down
            moments *= np.abs(moments) > 1e-100
    return fade1, fade2


@torch.no_grad()
def is_compiled(policy: nn.Module) -> bool:
    """Whether the compiled code computes exactly this policy."""
    if type(policy) is not PolicyNetwork or not is_stock(policy, PolicyNetwork, nn.ModuleList, nn.Linear):
        return False
    inputs, *_, outputs = policy.widths
    shapes: list[tuple[int, ...]] = [(0 if policy.discrete else outputs,)]
    for width, next_width in pairwise((inputs, HIDDEN, HIDDEN, outputs)):
        shapes += [(next_width, width), (next_width,)]
    parameters = list(policy.parameters())
    expected = [(shape, torch.float64, True) for shape in shapes]
    if [(each.shape, each.dtype, each.requires_grad) for each in parameters] != expected:
        return False
    spaces = Spaces((inputs,), outputs, policy.discrete)
    compiled = log_probabilities(flatten(parameters).cpu().numpy(), *probe_samples(spaces), outputs)
    return close(torch.from_numpy(compiled), probe_log_probability(policy, spaces, np.arange(FEW)).cpu())


def flat_observations(observations: Array) -> Array:
    """Return observations as the kernel takes them: float64, one flat row each."""
    if observations.ndim == 2 and observations.dtype == float:
        return observations
    return observations.reshape(len(observations), -1).astype(float)


def compiled_actor(
    policy: nn.Module, spaces: Spaces, n: int, rng: np.random.Generator
) -> Callable[..., tuple[Array, None]]:
    """Return the function that chooses actions for the live ones of n episodes."""
    theta = flatten(trainable(policy)).cpu().numpy()
    noise = _noise(spaces, n, rng)

    def choose(live: Array, observations: Array) -> tuple[Array, None]:
        return act(theta, flat_observations(observations), next(noise), live, spaces.discrete), None

    return choose


def _noise(spaces: Spaces, n: int, rng: np.random.Generator) -> Iterator[Array]:
    """Noise is drawn for the episodes that have ended too, so two runs with one seed keep sharing it."""
    draw = rng.gumbel if spaces.discrete else rng.normal
    while True:
        yield from draw(size=(NOISE_STEPS, n, spaces.actions))
