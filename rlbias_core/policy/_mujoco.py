"""Gymnasium's five v5 tasks on ``mujoco.batch``: the same physics, observations, rewards and endings."""

import math
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from rlbias_core._checks import Array
from rlbias_core._compiled import compiled
from rlbias_core.policy.network import Spaces

PENDULUM, REACHER, SWIMMER, HOPPER, DOUBLE_PENDULUM = range(5)


class Task(NamedTuple):
    """What Gymnasium's registry and constructors say about a task."""

    kind: int
    model: str
    frame_skip: int
    observations: int
    noise: float
    limit: int = 1000


TASKS = {
    "InvertedPendulum-v5": Task(PENDULUM, "inverted_pendulum.xml", frame_skip=2, observations=4, noise=0.01),
    "Reacher-v5": Task(REACHER, "reacher.xml", frame_skip=2, observations=10, noise=0.1, limit=50),
    "Swimmer-v5": Task(SWIMMER, "swimmer.xml", frame_skip=4, observations=8, noise=0.1),
    "Hopper-v5": Task(HOPPER, "hopper.xml", frame_skip=4, observations=11, noise=0.005),
    "InvertedDoublePendulum-v5": Task(
        DOUBLE_PENDULUM, "inverted_double_pendulum.xml", frame_skip=5, observations=9, noise=0.1
    ),
}


@cache
def _model(file: str) -> Any:
    """Load one of Gymnasium's models. Simulators only read it, so they can share it."""
    import mujoco

    model = mujoco.MjModel.from_xml_path(str(files("gymnasium") / "envs/mujoco/assets" / file))
    if not model.geom_contype.any() and not model.npair:  # nothing can touch, so do not look for contacts
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT.value
    return model


class BatchSimulator:
    """``width`` copies of a task, stepped together on one thread."""

    def __init__(self, name: str, width: int) -> None:
        try:
            from mujoco.batch import Batch
        except ModuleNotFoundError as error:  # MuJoCo is missing, or too old to have batches
            raise ImportError(f'{name} needs MuJoCo 4.2 or later: pip install "mujoco>=4.2"') from error

        self.task = task = TASKS[name]
        self.model = model = _model(task.model)
        self.batch = batch = Batch(model, width, nthread=1)
        self.spaces = Spaces((task.observations,), model.nu, discrete=False)
        self.width = width
        self.limit = task.limit
        # Gymnasium's action spaces hold these bounds in float32.
        self._bounds = model.actuator_ctrlrange.astype(np.float32).astype(float)
        self._ctrl = batch.ctrl
        self._before = np.zeros(width)  # the first coordinate at the last step, for the speed
        self._dt = model.opt.timestep * task.frame_skip
        places = batch.xpos[:, -2:] if task.kind == REACHER else batch.site_xpos  # the fingertip, then the target
        self._state = (batch.qpos, batch.qvel, places, batch.qfrc_constraint)

    def reset(self, n: int, rng: np.random.Generator) -> Array:
        """Start n episodes. One episode draws from the generator just as Gymnasium's does."""
        model = self.model
        noise = self.task.noise
        kind = self.task.kind
        qpos = model.qpos0 + rng.uniform(-noise, noise, (n, model.nq))
        if kind == REACHER:
            far = np.ones(n, dtype=bool)
            while far.any():
                qpos[far, 2:] = rng.uniform(-0.2, 0.2, (far.sum(), 2))
                far = np.linalg.norm(qpos[:, 2:], axis=1) >= 0.2
            qvel = rng.uniform(-0.005, 0.005, (n, model.nv)) * (1, 1, 0, 0)
        elif kind == DOUBLE_PENDULUM:
            qvel = rng.standard_normal((n, model.nv)) * noise
        else:
            qvel = rng.uniform(-noise, noise, (n, model.nv))
        live = np.arange(n, dtype=np.int32)
        self.batch.reset(stage=0)
        self.batch.qpos[:n] = qpos
        self.batch.qvel[:n] = qvel
        self.batch.forward(live)
        return self._outcome(live)[0]

    def step(self, live: Array, actions: Array) -> tuple[Array, Array, Array]:
        """Step the episodes ``live``; return their observations, rewards and outcomes (0 goes on, 1 has ended)."""
        _control(live, actions, self._bounds, self._ctrl)
        self.batch.step(None if len(live) == self.width else live, self.task.frame_skip)
        return self._outcome(live)

    def _outcome(self, live: Array) -> tuple[Array, Array, Array]:
        observations = np.empty((len(live), self.task.observations))
        rewards = np.empty(len(live))
        outcomes = np.zeros(len(live), np.int8)
        _observe(
            self.task.kind, live, *self._state, self._ctrl, self._before, self._dt, observations, rewards, outcomes
        )
        return observations, rewards, outcomes


@compiled()
def _control(live: Array, actions: Array, bounds: Array, ctrl: Array) -> None:
    for k, i in enumerate(live):
        for j, (low, high) in enumerate(bounds):
            ctrl[i, j] = min(actions[k, j], high) if actions[k, j] > low else low


@compiled()
def _fill(row: Array, values: tuple[float, ...]) -> None:
    for j, value in enumerate(values):
        row[j] = value


@compiled()
def _observe(
    kind: int,
    live: Array,
    qpos: Array,
    qvel: Array,
    places: Array,
    constraint: Array,
    ctrl: Array,
    before: Array,
    dt: float,
    observations: Array,
    rewards: Array,
    outcomes: Array,
) -> None:
    """Fill in the last three arrays, with a row for each live episode."""
    for k, i in enumerate(live):
        seen = observations[k]
        q = qpos[i]
        v = qvel[i]
        effort = 0.0
        for u in ctrl[i]:
            effort += u * u
        speed = (q[0] - before[i]) / dt
        before[i] = q[0]
        if kind == PENDULUM:
            _fill(seen, (q[0], q[1], v[0], v[1]))
            outcomes[k] = not (abs(q[1]) <= 0.2 and math.isfinite(seen.sum()))
            rewards[k] = 1 - outcomes[k]
        elif kind == REACHER:
            offset = places[i, 0] - places[i, 1]
            angles = (math.cos(q[0]), math.cos(q[1]), math.sin(q[0]), math.sin(q[1]))
            _fill(seen, (*angles, q[2], q[3], v[0], v[1], offset[0], offset[1]))
            rewards[k] = -math.sqrt(offset[0] ** 2 + offset[1] ** 2 + offset[2] ** 2) - effort
        elif kind == SWIMMER:
            seen[:3] = q[2:]
            seen[3:] = v
            rewards[k] = speed - 1e-4 * effort
        elif kind == HOPPER:
            seen[:5] = q[1:]
            seen[5:] = np.clip(v, -10, 10)
            outcomes[k] = not (q[1] > 0.7 and abs(q[2]) < 0.2 and max(np.abs(q[2:]).max(), np.abs(v).max()) < 100)
            rewards[k] = speed + (1 - outcomes[k]) - 1e-3 * effort
        else:
            x = places[i, 0, 0]
            height = places[i, 0, 2]
            _fill(seen, (q[0], math.sin(q[1]), math.sin(q[2]), math.cos(q[1]), math.cos(q[2])))
            seen[5:8] = np.clip(v, -10, 10)
            seen[8] = min(max(constraint[i, 0], -10), 10)
            outcomes[k] = height <= 1
            penalty = 0.01 * x**2 + (height - 2) ** 2 + 1e-3 * v[1] ** 2 + 5e-3 * v[2] ** 2
            rewards[k] = 10 * (1 - outcomes[k]) - penalty
