"""Whatever a network is made of, its Jacobian is that of its own force."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.utils.checkpoint import checkpoint

from rlbias_core.diagnose import diagnose_q
from rlbias_core.mdp import Transitions
from rlbias_core.value import Phase, bellman_force, bellman_loss, spectrum, stability, train_q, train_q_ensemble

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:.*batching rule")
STATES = np.random.default_rng(0).normal(size=(9, 4))
COLUMNS = (STATES[:-1], np.arange(8) % 2, np.linspace(0, 1, 8), STATES[1:], np.arange(8) % 3 == 0)
BATCH = Transitions(*COLUMNS)


class Net(nn.Module):
    def __init__(self, middle=torch.tanh, **parts):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last, self.middle = nn.Linear(4, 4), nn.Linear(4, 2), middle
        self.parts = nn.ModuleDict(parts)

    def forward(self, x):
        return self.last(self.middle(self.first(x.to(self.first.weight.dtype))))


class Casts(Net):
    def forward(self, x):
        return self.last(self.first(x.float()).tanh())


class Attends(Net):
    def __init__(self):
        super().__init__()
        self.block = nn.TransformerEncoderLayer(2, 1, 2, 0.0, "gelu", batch_first=True, layer_norm_eps=0.1)

    def forward(self, x):
        return self.last(self.block(self.first(x.to(self.first.weight.dtype)).view(-1, 2, 2)).flatten(1))


class Forgetful(torch.autograd.Function):
    """Its slope is kept with no graph, so autograd takes its second derivative for zero."""

    @staticmethod
    def forward(context, x):
        context.slope = 1 - x.tanh() ** 2
        return x.tanh()

    @staticmethod
    def backward(context, signal):
        return signal * context.slope


def rescaled_backwards():
    q = Net()
    q.last.register_full_backward_hook(lambda layer, inputs, outputs: (inputs[0] / 2,))
    return q


def weight_normed():
    q = Net()
    nn.utils.parametrizations.weight_norm(q.last)
    return q


def own_loss(q):
    states, actions, rewards, next_states, ended = map(torch.tensor, COLUMNS)
    targets = rewards + 0.9 * ~ended * q(next_states).amax(1).detach()
    return (q(states)[range(8), actions] - targets).square().mean()


def own_force(q):
    gradients = torch.autograd.grad(own_loss(q), list(q.parameters()), materialize_grads=True)
    return -torch.cat([each.flatten() for each in gradients]).numpy()


def own_top_eigenvalue(q):
    theta = parameters_to_vector(q.double().parameters()).detach()

    def force(shift):
        vector_to_parameters(theta + shift, q.parameters())
        return own_force(q)

    jacobian = [(force(h) - force(-h)) / 2e-6 for h in 1e-6 * torch.eye(len(theta), dtype=float)]
    return np.linalg.eigvals(jacobian).real.max()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Net(nn.Hardsigmoid()),
        lambda: Net(lambda x: torch.cdist(x, torch.eye(4).to(x))),
        lambda: Net(Forgetful.apply),
        lambda: Net(lambda x: x.tanh() - x.mean(1, keepdim=True).detach()),
        lambda: Net(unused=nn.Linear(4, 1)),
        rescaled_backwards,
        weight_normed,
        Attends,
    ],
    ids=["hardsigmoid", "distances", "custom", "detach", "unused head", "backward hook", "weight norm", "attention"],
)
def test_the_leading_mode_is_that_of_the_networks_own_force(make):
    report = diagnose_q(make(), BATCH, 0.9, probes=3)
    top = own_top_eigenvalue(make())
    assert_allclose(report.semi, own_force(make()), atol=1e-5)
    assert_allclose([report.stability.eigenvalues[0].real, report.growth.sum()], top, rtol=1e-4)


class RootInFloat32(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.root = np.sqrt(x.numpy().astype(np.float32)).astype(x.numpy().dtype)
        return torch.tensor(ctx.root)

    @staticmethod
    def backward(ctx, gradient):
        return gradient / (2 * torch.tensor(ctx.root))


@pytest.mark.parametrize("scale", [0.5, 1, 2, 3])
def test_a_part_that_rounds_to_float32_does_not_pass_for_a_constant(scale):
    q = Net()
    q.last.register_forward_hook(lambda layer, _, out: out / RootInFloat32.apply(scale * layer.weight.square().sum(1)))
    with pytest.raises(ValueError, match="does not compute in float64"):
        stability(q, BATCH, 0.9)


def test_differences_step_aside_from_a_non_differentiable_point():
    def make(squash):
        q = Net(lambda x: squash(x.relu()))
        q.first.weight.data[0] = q.first.bias.data[0] = 0
        return q

    by_differences = stability(make(nn.Hardsigmoid()), BATCH, 0.9)
    assert by_differences.on_kink and np.abs(by_differences.eigenvalues).max() < 10


def test_the_small_matrix_refuses_a_gradient_that_is_no_derivative():
    with pytest.raises(ValueError, match="backward hook"):
        spectrum(rescaled_backwards(), BATCH, 0.9)


@pytest.mark.parametrize("convert", [torch.jit.script, lambda q: torch.jit.trace(q, torch.zeros(3, 4))])
def test_a_scripted_network_that_casts_its_input(convert):
    assert_allclose(spectrum(convert(Casts()), BATCH, 0.9), spectrum(Net(), BATCH, 0.9), rtol=1e-8)


@pytest.mark.parametrize("make", [Attends, lambda: Net(lambda x: checkpoint(torch.tanh, x, use_reentrant=False))])
def test_an_ensemble_whose_gradient_cannot_be_stacked_goes_one_by_one(make):
    plan = [Phase("semi", 3, 0.1)]
    together = train_q_ensemble([make(), make()], BATCH, 0.9, plan)
    assert_allclose(together[1].loss, train_q(make(), BATCH, 0.9, plan).loss, rtol=1e-5)


def test_members_of_an_ensemble_cannot_share_parameters():
    with pytest.raises(ValueError, match="share parameters"):
        train_q_ensemble([Net()] * 2, BATCH, 0.9, [Phase("semi", 1, 0.1)])


def test_a_replaced_forward_that_is_idle_at_first_is_never_skipped():
    def make():
        torch.manual_seed(0)
        q = nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 2))
        q.forward = lambda x: nn.Sequential.forward(q, x).clamp(max=5)
        return q

    generous = Transitions(*COLUMNS[:2], np.full(8, 50), *COLUMNS[3:])
    assert train_q(make(), generous, 0.9, [Phase("semi", 30, 0.01)]).values.max() == 5


def test_a_hook_on_the_accumulated_gradient_acts_in_training():
    def erase(parameter):
        parameter.grad.zero_()

    q = Net()
    q.first.weight.register_post_accumulate_grad_hook(erase)
    before = copy.deepcopy(q)
    train_q(q, BATCH, 0.9, [Phase("semi", 3, 0.1)])
    assert torch.equal(q.first.weight, before.first.weight) and not torch.equal(q.first.bias, before.first.bias)
    assert q.first.bias.grad is None


def test_rows_that_depend_on_each_other_include_the_terminal_states():
    q = Net(lambda x: x - x.mean())
    assert bellman_loss(q, BATCH, 0.9) == pytest.approx(own_loss(q).item(), rel=1e-6)


@pytest.mark.parametrize(
    ("outputs", "n_actions"), [(10, 2), (3, 2), (10, None)], ids=["quantiles", "value and advantages", "not told"]
)
def test_outputs_that_are_not_one_value_an_action(outputs, n_actions):
    with pytest.raises(ValueError, match=f"n_actions={outputs}"):
        bellman_loss(nn.Linear(4, outputs), Transitions(*COLUMNS, n_actions), 0.9)


def test_a_batch_may_lack_the_last_action():
    q = nn.Linear(4, 3).double()
    with pytest.warns(UserWarning, match="reach only 1"):
        assert bellman_loss(q, BATCH, 0.9) == pytest.approx(own_loss(q).item())


@pytest.mark.parametrize(("change", "message"), [(torch.Tensor.long, "torch.int64"), (torch.detach, "No gradient")])
def test_outputs_with_no_gradient(change, message):
    q = Net()
    q.register_forward_hook(lambda module, inputs, outputs: change(outputs))
    with pytest.raises(ValueError, match=message):
        bellman_force(q, BATCH, 0.9)


def test_a_hook_that_clips_this_very_force_is_named():
    q = Net()
    q.last.bias.register_hook(lambda gradient: gradient.clamp(-1e-3, 1e-3))
    with pytest.raises(ValueError, match="hook that alters a gradient"):
        diagnose_q(q, BATCH, 0.9)


def test_a_layer_under_autocast():
    class Mixed(Net):
        def forward(self, x):
            with torch.autocast("cpu", torch.bfloat16):
                return super().forward(x).float()

    assert_allclose(spectrum(Mixed(), BATCH, 0.9), spectrum(Net(), BATCH, 0.9), rtol=1e-8)


def test_a_float32_constant_inside_a_list():
    q = Net(lambda x: torch.einsum("ni,ij->nj", [x, torch.eye(4)]).tanh())
    assert_allclose(spectrum(q, BATCH, 0.9), spectrum(Net(), BATCH, 0.9), rtol=1e-8)
