import logging
import os
import sys

import numpy as np
import pytest
import torch
from tests.running import read_rows, run, train
from torch import nn

from causal_imaging import load
from causal_imaging.engines import onnx_runtime
from causal_imaging.engines.onnx_runtime import OnnxNetwork
from causal_imaging.ensemble import Ensemble
from causal_imaging.networks.contract import example_batch, run_network
from causal_imaging.networks.onnx import onnx_session

BATCH = {"image": torch.rand(3, 3, 8, 8, generator=torch.Generator().manual_seed(0))}


@pytest.fixture(autouse=True)
def graph_calls(monkeypatch):
    """The batches that ONNX Runtime answers. It takes over after the first."""
    calls, call = [], onnx_runtime._Graph.__call__
    monkeypatch.setattr(onnx_runtime, "PIXELS_BEFORE_CONVERTING", 1)
    monkeypatch.setattr(onnx_runtime._Graph, "__call__", lambda graph, batch: calls.append(batch) or call(graph, batch))
    with torch.no_grad():
        yield calls


def plain():
    return nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.LeakyReLU()).eval()


def converts(stand_in, batch=BATCH):
    """Whether it ends on a graph. Every answer on the way must be PyTorch's."""
    for _ in range(3):
        with stand_in.for_a_batch():
            found = run_network(stand_in, batch)
        torch.testing.assert_close(found, run_network(stand_in.network, batch), atol=1e-4, rtol=1e-4)
    return any(stand_in.graphs.values())


def test_the_first_batch_waits_for_no_conversion_however_many_passes_it_takes():
    with OnnxNetwork(plain()).for_a_batch() as stand_in:
        for _ in range(3):
            run_network(stand_in, BATCH)
    assert not stand_in.graphs and converts(stand_in)


@pytest.mark.skipif("OpenMP" not in torch.__config__.parallel_info().splitlines()[-1], reason="only its threads spin")
def test_pytorch_keeps_to_one_thread_beside_a_graph_and_gets_the_others_back():
    torch.get_num_threads()  # a thread's first use of PyTorch sets its count anew
    with onnx_runtime._torch_threads(2):
        stand_in = OnnxNetwork(plain())
        assert converts(stand_in)
        with stand_in.for_a_batch():
            assert torch.get_num_threads() == 1 and stand_in.graphs
        assert torch.get_num_threads() == 2


@pytest.mark.parametrize("threads", [2, 4], ids=["a picture on each core", "all cores on each picture"])
def test_several_cores_keep_the_pictures_in_order(threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert converts(OnnxNetwork(plain()))


CHANGES = {
    "loaded weights": lambda network: network.load_state_dict(plain().state_dict()),
    "a write through .data": lambda network: network[0].weight.data[1, 2].add_(1),
    "filters in another order": lambda network: network[0].weight.copy_(network[0].weight.flip(0)),
    "that through .data": lambda network: network[0].weight.data.copy_(network[0].weight.data.flip(0)),
    "a buffer": lambda network: network[1].running_mean.fill_(3),
    "an attribute": lambda network: setattr(network[2], "negative_slope", 0.9),
    "a layer": lambda network: network.append(nn.Tanh().eval()),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_network_that_has_changed_is_converted_anew(change):
    stand_in = OnnxNetwork(network := plain())
    network[0].bias.copy_(torch.tensor([-2.0, 2.0]))
    assert converts(stand_in)
    change(network)
    assert converts(stand_in)


def test_weights_that_are_loaded_during_a_conversion_are_not_missed(monkeypatch):
    stand_in, convert = OnnxNetwork(network := plain()), OnnxNetwork._convert

    def interrupted(*arguments):
        monkeypatch.setattr(OnnxNetwork, "_convert", convert)
        graph = convert(*arguments)
        network.load_state_dict(plain().state_dict())
        with stand_in.for_a_batch():  # as another thread's call would
            return graph

    monkeypatch.setattr(OnnxNetwork, "_convert", interrupted)
    for _ in range(2):
        with stand_in.for_a_batch():
            run_network(stand_in, BATCH)
    assert OnnxNetwork._convert is convert and converts(stand_in)


@pytest.mark.parametrize("is_global", [False, True])
def test_a_hook_sees_every_pass_for_as_long_as_it_is_there(is_global):
    stand_in, seen = OnnxNetwork(network := plain()), []
    assert converts(stand_in)
    register = nn.modules.module.register_module_forward_hook if is_global else network[0].register_forward_hook
    with register(lambda module, *_: seen.append(module)):
        assert not converts(stand_in) and seen.count(network[0]) == 6
    assert converts(stand_in)


class Branching(nn.Module):
    def forward(self, image):
        return image if image.mean() > 0.1 else 1 - image


class Misdeclared(nn.Module):
    traceable = True

    def forward(self, image):
        return image * image[0, 0, 0, 0].item()


def test_a_users_own_code_stays_in_pytorch():
    assert not converts(OnnxNetwork(nn.Sequential(Branching(), plain()).eval()))
    patched = plain()
    patched[2].forward = Branching().forward
    assert not converts(OnnxNetwork(patched))


def test_a_graph_that_differs_or_a_missing_runtime_leaves_it_to_pytorch(monkeypatch, caplog):
    with caplog.at_level(logging.INFO, onnx_runtime.__name__):
        assert not converts(OnnxNetwork(Misdeclared().eval()))
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
        assert not converts(OnnxNetwork(plain()))
    assert "not close" in caplog.text and "onnxruntime" in caplog.text


def test_usage_data_is_turned_off_unless_it_is_asked_for(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError):
        onnx_session(b"", 1)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_an_exam_and_an_ensemble_convert(ceus_run, mambo_run):
    for network in (load(ceus_run, device="cpu").network, Ensemble(load(mambo_run, device="cpu").network, 2).eval()):
        assert converts(OnnxNetwork(network), example_batch(network, 64, 2))


def test_a_predictor_follows_prompts_as_pytorch_does(mambo_run, stills, graph_calls):
    scan = min(stills["dataset_dir"].glob("benign/*[0-9].png"))
    quick, usual = (load(mambo_run, device="cpu", onnx_runtime=is_on) for is_on in (True, False))
    for prompt in [{}, {"box": (20, 20, 60, 50)}] * 3:
        found, expected = quick(scan, **prompt), usual(scan, **prompt)
        assert np.array_equal(found.mask, expected.mask) and found.columns == pytest.approx(expected.columns, abs=1e-4)
    assert {"prompt" in batch for batch in graph_calls} == {False, True}


def test_commands_use_it_unless_told_not_to_and_training_never_does(mambo_run, stills, tmp_path, graph_calls):
    settings = stills | {"device": "cpu", "batch_size": 2, "report_cases": 0}
    usual = run(mambo_run, "evaluate", tmp_path / "usual", **settings, onnx_runtime=False)
    with torch.enable_grad():
        train("mambo_net", tmp_path / "run", **settings, epochs=1, validation_fraction=0.3)
    assert not graph_calls
    quick = run(mambo_run, "evaluate", tmp_path / "quick", **settings)
    assert len(graph_calls) > 1
    found, expected = (
        [float(row["confidence"]) for row in read_rows(out / "predictions.csv")] for out in (quick, usual)
    )
    assert found == pytest.approx(expected, abs=1e-3)
