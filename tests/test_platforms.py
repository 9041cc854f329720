"""How models are run on processors and systems other than this one, and weights of another stride."""

import json
import os

import numpy as np
import openvino
import pytest
from openvino import opset13 as ops

from llmcam.base import runtime
from llmcam.llm.local import decoder
from llmcam.vision.demo import demo_image
from llmcam.vision.detection import conversion, weights
from llmcam.vision.detection.detectors import OpenVINODetector


@pytest.fixture
def export(tmp_path, monkeypatch):
    """The export of a P6 detector that reports one object, and in which the 8-bit model is broken."""
    monkeypatch.setenv("LLMCAM_CACHE", str(tmp_path / "cache"))
    picture = ops.parameter([1, 3, -1, -1], np.float32)
    remainder = ops.reduce_sum(ops.mod(ops.gather(ops.shape_of(picture), [2, 3], 0), np.int64(64)), [0])
    found = ops.select(ops.equal(remainder, np.int64(0)), np.float32([[[0, 0, 9, 9, 0.9, 0]]]), np.float32(0))
    openvino.save_model(openvino.Model([found], [picture]), tmp_path / "model.xml")
    (tmp_path / "int8.xml").write_text("broken")
    (tmp_path / "metadata.yaml").write_text("stride: 64")
    (tmp_path / "about.json").write_text(json.dumps({"file": "int8.xml", "labels": ["cat"], "end2end": True}))
    return tmp_path


def unquantised(folder):
    return OpenVINODetector("test", folder, json.loads((folder / "about.json").read_text()) | {"file": "model.xml"})


def test_sides_divide_by_the_weights_stride(export):
    detector = unquantised(export)
    assert all(detector(demo_image(21), size) for size in (100, 224, 400, 480, 640, 660, 1280))


@pytest.mark.full
def test_real_p6_weights_find_things_at_every_size(tmp_path, monkeypatch):
    conversion.openvino_core()  # Turns off ultralytics' telemetry too
    from ultralytics import YOLO

    untrained = YOLO("yolov8n-p6.yaml")
    for branch in untrained.model.model[-1].cv3:
        branch[-1].bias.data[0] = 2  # It sees the first label everywhere
    untrained.save(tmp_path / "model.pt")
    monkeypatch.setattr(conversion, "suits_int8", lambda: False)
    conversion.convert(tmp_path / "model.pt", tmp_path / "export")
    detector = unquantised(tmp_path / "export")
    assert all(detector(demo_image(21), size) for size in (224, 400, 480, 660))


def test_a_processor_with_amx_gets_the_unquantised_model_even_from_another_machines_cache(export, monkeypatch):
    (export / "cpuinfo").write_text("flags: avx2 amx_bf16 amx_tile amx_int8")
    monkeypatch.setattr(runtime, "_CPU_INFO", export / "cpuinfo")
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr(weights, "_export", lambda path: export)
    monkeypatch.setattr(weights, "_device", lambda: "cpu")
    assert weights._yolo(export / "best.pt")(demo_image(21))
    (export / "cpuinfo").write_text("flags: avx2")
    assert runtime.suits_int8()


@pytest.mark.parametrize(
    ("system", "machine", "f32"),
    [("Windows", "AMD64", True), ("Linux", "aarch64", True), ("Linux", "x86_64", False), ("Darwin", "arm64", False)],
)
def test_the_detector_and_the_decoder_compute_in_32_bits_where_less_fails(export, monkeypatch, system, machine, f32):
    forced = []

    class Core(openvino.Core):
        def set_property(self, *arguments):
            forced.append(arguments == ("CPU", {"INFERENCE_PRECISION_HINT": "f32"}))
            super().set_property(*arguments)

    monkeypatch.setattr(openvino, "Core", Core)
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k != "ONEDNN_MAX_CPU_ISA"})
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert unquantised(export)(demo_image(21)) and decoder._compile(export / "model.xml")
    assert sum(forced) == 2 * f32 and ("ONEDNN_MAX_CPU_ISA" in os.environ) == (system == "Windows")
