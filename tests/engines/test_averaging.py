import pytest
import torch
from ignite.engine import Engine, Events
from torch import nn

from causal_imaging.engines.averaging import WeightAverage


class WithFrozenNorm(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[2].eval()
        return self


def test_batch_norm_is_measured_anew_for_the_mean_weights_unless_it_is_frozen():
    network = WithFrozenNorm(nn.Linear(1, 1, bias=False), nn.BatchNorm1d(1), nn.BatchNorm1d(1))
    network[2].running_mean.fill_(7)
    average = WeightAverage(network, epochs=2)
    trainer = Engine(lambda engine, _: nn.init.constant_(network[0].weight, engine.state.epoch))
    trainer.add_event_handler(Events.EPOCH_COMPLETED, average.update)
    trainer.run([None], max_epochs=4)
    average.apply(network, [torch.tensor([[1.0], [3.0]])])
    assert network[0].weight.item() == 3.5
    assert network[1].running_mean.item() == pytest.approx(3.5 * 2)
    assert network[2].running_mean.item() == 7
