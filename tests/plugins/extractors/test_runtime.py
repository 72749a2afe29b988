"""Choosing between a GPU and the CPU, with ONNX Runtime's answers standing in for a build for CUDA."""

from unittest.mock import Mock

import onnxruntime
import pytest

from lookalike_plugins.extractors.vit import runtime

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
find_gpu = runtime.find_gpu.__wrapped__


@pytest.fixture
def built_for_cuda(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load"))


def starting(monkeypatch, providers):
    session = onnxruntime.InferenceSession

    def start(model, **_):
        session(model, providers=[CPU])
        return Mock(get_providers=lambda: providers)

    monkeypatch.setattr(onnxruntime, "InferenceSession", start)


def test_a_gpu_is_used_without_tf32(built_for_cuda, monkeypatch):
    starting(monkeypatch, [CUDA, CPU])
    assert find_gpu() == (CUDA, {"use_tf32": "0"})


def test_a_build_for_cuda_with_no_gpu_uses_the_cpu_and_says_so(built_for_cuda, monkeypatch, caplog, capsys):
    starting(monkeypatch, [CPU])
    assert find_gpu() is None
    assert "found no GPU" in caplog.text
    assert not capsys.readouterr().out


@pytest.mark.parametrize("installed", [[], [Mock()]])
def test_a_build_for_the_cpu_is_silent_unless_it_overwrote_the_extra(monkeypatch, caplog, installed):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU])
    monkeypatch.setattr(runtime, "distributions", lambda name: installed)
    assert find_gpu() is None
    assert ("--force-reinstall" in caplog.text) == bool(installed)
