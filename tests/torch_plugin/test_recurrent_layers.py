"""`ow.from_torch` makes a loop of each recurrent layer, which then takes sequences of any length."""

import pytest
from torch_plugin.comparing import random, torch

import opweave as ow

pytestmark = pytest.mark.slow
nn = torch.nn


class Reading(nn.Module):
    def __init__(self, layer, hooked=False):
        super().__init__()
        self.layer, self.hooked = layer, hooked

    def forward(self, x):
        ys, state = self.layer(x)
        if self.hooked:  # so that the gradient comes from PyTorch's rules
            ys.register_hook(lambda upstream: 2 * upstream)
        return ys.sin().sum() + sum(part.square().sum() for part in torch.utils._pytree.tree_leaves(state))


MODULES = {
    "lstm": lambda: Reading(nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True)),
    "projected": lambda: Reading(nn.LSTM(3, 4, proj_size=2, bias=False)),
    "gru": lambda: Reading(nn.GRU(3, 4, 2, dropout=0.5).eval()),
    "tanh": lambda: Reading(nn.RNN(3, 4, bidirectional=True), hooked=True),
    "relu": lambda: Reading(nn.RNN(3, 4, nonlinearity="relu", bias=False)),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", MODULES)
def test_values_and_gradients_at_any_length(name):
    torch.manual_seed(0)
    module = MODULES[name]()
    function = ow.from_torch(module, (random(5, 2, 3),), shapes={"x": ("first", "second", 3)})
    fed = ow.input("x", (None, None, 3))
    loss = function(fed)
    step = ow.compile([fed], [loss, *ow.gradients(loss, function.variables)])
    for x in (random(5, 2, 3, grad=False), random(7, 6, 3, grad=False)):
        wanted = module(x)
        torch.testing.assert_close(
            list(map(torch.as_tensor, step(x.numpy()))),
            [wanted.detach(), *torch.autograd.grad(wanted, list(module.parameters()))],
            rtol=1e-4,
            atol=2e-5,
        )
