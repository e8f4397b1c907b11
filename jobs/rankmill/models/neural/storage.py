"""A network as a model's parts: ONNX to score with, and plain arrays to go on training from."""

import copy
import io
import warnings

import numpy as np
import torch

from rankmill.models.neural.networks import Network
from rankmill.models.ranker import Card, Parts
from rankmill.models.scorer import NetworkScorer

_TOLERANCE = 1e-3


def new_network(card: Card) -> Network:
    assert card.network
    return Network(card.network, [None if words is None else len(words) for words in card.inputs.values()])


def restored(card: Card, parts: Parts) -> Network:
    network = new_network(card)
    network.load_state_dict(
        {name: torch.from_numpy(array) for name, array in np.load(io.BytesIO(parts["weights"])).items()}
    )
    return network


def stored(network: Network, rows: np.ndarray) -> Parts:
    """`rows` are real ones. As one list of another length than the traced one, both forms must score them alike."""
    network, onnx, weights = copy.deepcopy(network).cpu().eval(), io.BytesIO(), io.BytesIO()
    free = {0: "lists", 1: "places"}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The tracing exporter takes a tenth of a second, where the newer one takes many, in every hourly run.
        torch.onnx.export(
            network,
            (torch.zeros(2, 3, rows.shape[1]),),
            onnx,
            input_names=["features"],
            output_names=["scores"],
            dynamic_axes={"features": free, "scores": free},
            opset_version=17,
            dynamo=False,
        )
        expected = network(torch.from_numpy(rows[None]))[0].numpy()
    if not np.allclose(NetworkScorer(onnx.getvalue()).score(rows), expected, _TOLERANCE, _TOLERANCE):
        raise ArithmeticError("the network's ONNX form scores otherwise than PyTorch does")
    np.savez(weights, **{name: tensor.numpy() for name, tensor in network.state_dict().items()})
    return {"network": onnx.getvalue(), "weights": weights.getvalue()}
