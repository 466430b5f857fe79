"""attn-build's description fits its binary, and is enough to launch the kernel."""

import base64
import hashlib
import json
import re
from dataclasses import replace

import pytest
from attnc.dialects.diagnostics import CompileError
from attnc.dialects.parser import parse
from attnc.dialects.printer import to_text
from attnc.dialects.rock_schedule import Schedule
from attnc.dialects.tosa_builder import Graph
from attnc.lowering.pipeline import lower
from attnc.lowering.targets import TARGETS
from attnc.runtime import ahead_of_time
from attnc.tools import attn_build
from support.attention import with_schedule
from test_offline import DYNAMIC_LENGTHS, generated
from xdsl.dialects.builtin import f16, f32


@pytest.fixture
def kernels(monkeypatch):
    """Triton's own record of each kernel that is built."""
    found, compile_launches = [], ahead_of_time.compile_launches

    def record(*arguments, **options):
        launches = compile_launches(*arguments, **options)
        found.extend(launch.kernel for launch in launches)
        return launches

    monkeypatch.setattr(ahead_of_time, "compile_launches", record)
    return found


def build(module, arch, folder):
    (source := folder / "graph.mlir").write_text(to_text(module))
    binary = folder / f"kernel.{TARGETS[arch].binary_format}"
    attn_build.run([str(source), "--arch", arch, "-o", str(binary)])
    description = json.loads(next(folder.glob("kernel.*.json")).read_text())
    assert (
        binary.read_bytes().startswith(b"\x7fELF") and description["kernel"].encode() in binary.read_bytes()
    )
    assert description["sha256"] == hashlib.sha256(binary.read_bytes()).hexdigest()
    return description


def test_a_split_decode_for_amd(tmp_path, kernels):
    module = generated(1, 1024, "-g 3 -current_seq_len 900,7,33 -return_lse", depth=32, heads=4, kv_heads=1)
    description = build(module, "gfx942", tmp_path)
    parameters, assembly = description["parameters"], kernels[0].asm["amdgcn"]
    kinds = ["argument"] * 3 + ["constant"] + ["result"] * 2 + ["scratch"] * 3 + ["null"] * 2
    assert [x["kind"] for x in parameters] == kinds
    assert base64.b64decode(parameters[3]["base64"])[:4] == (900).to_bytes(4, "little")
    assert description["results"][1] == {"type": "f32", "shape": [12, 1]}
    assert re.findall(r"\.value_kind: +(?!hidden)(\w+)", assembly) == ["global_buffer"] * len(kinds)
    assert f".max_flat_workgroup_size: {description['block'][0]}" in assembly
    assert parameters[8]["bytes"] == 8 * description["grid"][0]


def test_prefill_for_hopper_takes_only_pointers(tmp_path, kernels):
    description = build(generated(1024, 1024, "-causal", depth=64), "sm_90", tmp_path)
    ptx = kernels[0].asm["ptx"]
    assert re.findall(r"\.param (\.\w+) .*_param_\d+", ptx) == [".u64"] * len(description["parameters"])
    assert f".reqntid {description['block'][0]}" in ptx


def attention(q, k, v):
    return q.matmul(k.transpose(0, 2, 1), f32).softmax().cast(f16) @ v


def test_parameters_name_the_arguments_that_they_read(tmp_path):
    graph = Graph()
    _, v, k, q = (graph.argument([1, 16, 16], f16) for _ in range(4))
    parameters = build(graph.module(attention(q, k, v)), "gfx1100", tmp_path)["parameters"]
    assert [x["index"] for x in parameters[:3]] == [3, 2, 1]


def test_a_kernel_that_takes_too_much_memory_is_built_again_with_smaller_tiles(monkeypatch, kernels):
    monkeypatch.setattr("attnc.lowering.costs.lds_bytes", lambda schedule, *_: schedule.keys * 300)
    target = replace(TARGETS["gfx942"], shared_memory=20000)
    built = ahead_of_time.build(generated(1, 128, heads=4, kv_heads=1), target)
    assert kernels[0].metadata.shared > 20000 >= built.description["shared_bytes"]


def test_a_kernel_that_was_lowered_for_another_target_is_refused():
    lower(module := generated(1, 128), TARGETS["sm_90"])
    with pytest.raises(CompileError, match="from before gridwise-to-blockwise"):
        ahead_of_time.build(module, TARGETS["gfx942"])


def test_what_a_description_cannot_state_is_refused():
    def refusal(module, arch="gfx942"):
        with pytest.raises(CompileError) as caught:
            ahead_of_time.build(module, TARGETS[arch])
        return str(caught.value)

    def graph_of(results):
        graph = Graph()
        return graph.module(*results(*(graph.argument([1, 16, 16], f16) for _ in range(3))))

    assert "needs static tensors, but argument 0 is tensor<32x?x64xbf16>" in refusal(parse(DYNAMIC_LENGTHS))
    assert "this graph has 0" in refusal(graph_of(lambda q, k, v: [q + k]))
    assert "this graph has 2" in refusal(graph_of(lambda q, k, v: [attention(attention(q, k, v), k, v)]))
    assert "tosa.exp runs in PyTorch" in refusal(
        graph_of(lambda q, k, v: [attention(q, k, v), q.apply("exp")])
    )
    assert "that the kernel fills" in refusal(graph_of(lambda q, k, v: [attention(q, k, v), q]))
    hopper = with_schedule(generated(256, 256), Schedule(64, 64, descriptors=1))
    assert "takes TMA descriptors" in refusal(hopper, "sm_90")
