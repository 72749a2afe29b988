"""Each program runs with no network, and without the variables that turn telemetry off, CI among them."""

import os

import pytest

from tests.support.namespaces import in_namespace
from tests.support.processes import python


@pytest.fixture
def offline(tmp_path):
    env = {"HOME": str(tmp_path)} | {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    return lambda program, **more: python(program, env=env | more, before=in_namespace("--net"))


def test_onnx_runtime_left_to_itself_keeps_a_device_id(offline, tmp_path):
    """Shows that the other tests look for the right thing."""
    pytest.importorskip("onnxruntime", "1.29")
    offline("import onnxruntime")
    assert list(tmp_path.rglob("deviceid"))


@pytest.mark.parametrize(
    "program",
    [
        "import lookalike_plugins.extractors.dino, onnxruntime",
        "import lookalike_server.api, onnxruntime",
        pytest.param("from lookalike_server import embedded; import onnxruntime", marks=pytest.mark.slow),
        pytest.param("import lookalike_server.cli.main, onnxruntime", marks=pytest.mark.slow),
        pytest.param("import lookalike_server.cluster, onnxruntime", marks=pytest.mark.slow),
        pytest.param("import benchmarks.__main__, onnxruntime", marks=pytest.mark.slow),
    ],
)
def test_onnx_runtime_keeps_no_device_id(offline, tmp_path, program):
    offline(program, ORT_DISABLE_TELEMETRY="")
    assert [file for file in tmp_path.rglob("*") if "onnxruntime" in str(file.relative_to(tmp_path))] == []


@pytest.mark.slow
def test_onnx_runtime_reports_no_more_if_the_program_imported_it_first(offline, tmp_path):
    pytest.importorskip("onnxruntime", "1.29")
    program = """
        import onnxruntime
        {}
        from onnx import TensorProto, helper
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
        graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "graph", [x], [y])
        opsets = [helper.make_opsetid("", 17)]
        model = helper.make_model(graph, producer_name="telltale", ir_version=8, opset_imports=opsets)
        # About one session in a hundred is reported.
        for _ in range(3000):
            onnxruntime.InferenceSession(model.SerializeToString())
    """

    def has_queued_a_report():
        return any(b"telltale" in file.read_bytes() for file in tmp_path.rglob("onnxruntime.db*"))

    offline(program.format("import lookalike_server"))
    assert not has_queued_a_report()
    offline(program.format(""))
    assert has_queued_a_report()


@pytest.mark.parametrize("first", ["lookalike_server", "huggingface_hub.constants"])
def test_the_hub_is_told_only_its_librarys_version_and_pythons(offline, first):
    agent = offline(
        f"import {first}, lookalike_server, huggingface_hub.constants as constants;"
        "from huggingface_hub.utils import build_hf_headers;"
        "assert constants.HF_HUB_DISABLE_TELEMETRY; print(build_hf_headers()['user-agent'])"
    )
    assert [part.split("/")[0] for part in agent.split("; ")] == ["unknown", "hf_hub", "python"]
