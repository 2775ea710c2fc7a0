import copy

import torch

from dgtune.models.optimizers import FusedAdam


def test_weights_and_state_equal_those_of_pytorchs_adam():
    torch.manual_seed(0)
    networks = [network := torch.nn.Sequential(torch.nn.Linear(5, 4), torch.nn.Linear(4, 2)), copy.deepcopy(network)]
    actual = FusedAdam(networks[0].parameters(), 0.01, (0.5, 0.9), 0.1)
    expected = torch.optim.Adam(networks[1].parameters(), 0.01, (0.5, 0.9), weight_decay=0.1, fused=True)
    for step, inputs in enumerate(torch.randn(4, 9, 5)):
        for network, optimizer in zip(networks, (actual, expected), strict=True):
            network.zero_grad()
            # The second layer has no gradient in every other step.
            network[: 1 + step % 2](inputs).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(networks[0].state_dict(), networks[1].state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(actual.state_dict()["state"], expected.state_dict()["state"], rtol=0, atol=0)
    assert actual.state_dict()["param_groups"] == expected.state_dict()["param_groups"]
