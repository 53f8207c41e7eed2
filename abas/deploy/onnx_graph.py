"""The model as one ONNX graph, in which each later stage sits inside the `If` of the one before."""

import contextlib
import io
import logging
import os
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from abas.data import images
from abas.deploy.classifier import Classifier
from abas.errors import InputError, RunError
from abas.models.thresholds import log_odds

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports to its maker
try:
    import onnx
    import onnxruntime
    import onnxscript  # noqa: F401  (torch's exporter needs it)
    from onnx import GraphProto, ModelProto, TensorProto, helper
except ImportError as error:
    raise InputError(
        f"ONNX export needs {error.name}: install abas with its `onnx` extra"
    ) from None

TOLERANCE = 1e-2


class Stage(nn.Module):
    """One stage for one image. Its last outputs are the logits and whether the image leaves."""

    def __init__(self, model: Classifier, index: int) -> None:
        super().__init__()
        self.model, self.index = model, index

    def forward(self, thresholds: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        hidden = list(inputs) if self.index else [self.model.views.plain(inputs[0][None])]
        hidden, logits = self.model.stage(self.index, hidden)
        return *hidden, logits[0], log_odds(logits)[0] > thresholds[self.index]


def files(model: Classifier) -> dict[str, bytes]:
    """The verified model, and a script that runs it with the image reader that abas itself uses."""
    data = _combined(model).SerializeToString()
    _verify(model, data)
    return {
        "model.onnx": data,
        "predict.py": Path(__file__).with_name("onnx_runner.py").read_bytes(),
        "images.py": Path(images.__file__).read_bytes(),
    }


def _combined(model: Classifier) -> ModelProto:
    side, count = model.views.side, len(model.costs)
    thresholds, stages = torch.zeros(count), []
    inputs: tuple[Tensor, ...] = (torch.zeros(side, side, 3, dtype=torch.uint8),)
    for index in range(count):
        stage = Stage(model, index).eval()
        stages.append(
            onnx.compose.add_prefix(_traced(stage, (thresholds, *inputs)), f"stage{index}/")
        )
        with torch.no_grad():
            inputs = stage(thresholds, *inputs)[:-2]
    graph = _from_stage([stage.graph for stage in stages], 0, ["image"], len(model.classes))
    graph.input.append(helper.make_tensor_value_info("image", TensorProto.UINT8, [side, side, 3]))
    graph.input.append(helper.make_tensor_value_info("thresholds", TensorProto.FLOAT, [count]))
    return helper.make_model(
        graph, opset_imports=stages[0].opset_import, ir_version=stages[0].ir_version
    )


def _traced(stage: Stage, inputs: tuple[Tensor, ...]) -> ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        program = torch.onnx.export(stage, inputs, dynamo=True, verbose=False)
    assert program is not None
    traced: ModelProto = program.model_proto
    for node in traced.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    return traced


def _from_stage(
    stages: list[GraphProto], index: int, inputs: list[str], classes: int
) -> GraphProto:
    """The graph that runs stage `index` on `inputs`, and then only what is still needed."""
    stage = stages[index]
    *hidden, logits, leaves = (output.name for output in stage.output)
    given = zip(["thresholds", *inputs], stage.input, strict=True)
    nodes = [helper.make_node("Identity", [name], [taken.name]) for name, taken in given] + [
        *stage.node
    ]

    def answer(suffix: str) -> GraphProto:
        names = [f"logits{suffix}", f"exit{suffix}"]
        steps = [helper.make_node("Identity", [logits], names[:1])]
        steps.append(helper.make_node("Constant", [], names[1:], value_int=index + 1))
        outputs = [helper.make_tensor_value_info(names[0], TensorProto.FLOAT, [classes])]
        outputs.append(helper.make_tensor_value_info(names[1], TensorProto.INT64, []))
        return helper.make_graph(steps, f"answer{suffix}", [], outputs)

    own = answer(f"_from_{index}" if index else "")
    if index == len(stages) - 1:
        nodes += own.node
    else:
        rest, names = _from_stage(stages, index + 1, hidden, classes), [o.name for o in own.output]
        nodes.append(
            helper.make_node(
                "If", [leaves], names, then_branch=answer(f"_at_{index}"), else_branch=rest
            )
        )
    return helper.make_graph(nodes, f"from_stage{index}", [], own.output, stage.initializer)


@torch.no_grad()
def _verify(model: Classifier, data: bytes) -> None:
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    side = model.views.side
    image = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    for number, wanted in enumerate(model(torch.from_numpy(image).permute(2, 0, 1)[None] / 255), 1):
        thresholds = np.array(model.thresholds(exit=number), np.float32)
        logits, taken = session.run(None, {"image": image, "thresholds": thresholds})
        if taken != number or not np.allclose(logits, wanted[0], rtol=TOLERANCE, atol=TOLERANCE):
            raise RunError(f"the ONNX model differs from the torch model at exit {number}")
