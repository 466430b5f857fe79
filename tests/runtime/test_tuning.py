"""Tuned schedules on disk. Nothing is timed here, so no GPU is needed."""

import json
from dataclasses import replace

import pytest
from attnc.dialects.diagnostics import CompileError
from attnc.dialects.parser import parse
from attnc.dialects.printer import to_text
from attnc.dialects.rock_schedule import Schedule
from attnc.lowering.problem import Problem
from attnc.lowering.rock_to_gridwise import assign_schedules, fused_ops
from attnc.lowering.schedules import candidates, choose_schedule
from attnc.lowering.size_classes import typical_sizes
from attnc.lowering.targets import TARGETS
from attnc.runtime.tuning import path_of, save_schedule, stored_schedule, tuning_folder
from attnc.tools.attn_gen import generate

GPU, TARGET = "NVIDIA H100 80GB HBM3", TARGETS["sm_90"]

# As the first version wrote them. Users have such files, so neither the name nor the text may be updated.
FORMAT_1_NAME = "69a3384dd450ad6a4f8151b9ffd7d751.json"
FORMAT_1_TEXT = """\
{"format": 1, "problem": {"gpu": "NVIDIA H100 80GB HBM3", "sizes": [2, 1024, 1024, 4, 64, 64],
 "operands": [["f16", 8, 1024, 64], ["f16", 2, 1024, 64], ["f16", 2, 1024, 64]], "softmax": true,
 "masks": [false, null, true, false, []], "other_masks": [false, false], "score": []},
 "schedule": {"rows": 64, "keys": 64, "warps": 4, "stages": 3, "splits": 1, "wave": 1,
 "interleave": 2, "descriptors": 1, "balanced": 0, "band": 0, "consumers": 0}, "microseconds": 12.5}
"""
ANY_SIZE_NAME = "e53f6594b0530840ecbd9dfef9f0e3c6.json"
ANY_SIZE_TEXT = """\
{"format": 1, "problem": {"gpu": "NVIDIA H100 80GB HBM3", "sizes": [2, null, null, 4, 64, 64],
 "operands": [["f16", 8, -1, 64], ["f16", 2, -1, 64], ["f16", 2, -1, 64]], "softmax": true, "masks":
 [false, null, true, false, []], "other_masks": [false, false], "score": []}, "schedule": {"rows": 64,
 "keys": 64, "warps": 4, "stages": 3, "splits": 1, "wave": 1, "interleave": 2, "descriptors": 0,
 "balanced": 0, "band": 0, "consumers": 0}, "microseconds": 12.5}
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTNC_CACHE_DIR", str(tmp_path))


def module_of(flags=""):
    sizes = "-num_heads_q 8 -num_heads_kv 2 -seq_len_q 1024 -seq_len_k 1024"
    return generate(f"-t f16 {sizes} -transK true -causal {flags}".split())


def problem_of(flags=""):
    ((_, tracer, (op,)),) = fused_ops(module_of(flags))
    return Problem(op, tracer)


def unusual_schedule(problem):
    """One that only a tuner would try."""
    usual = candidates(problem, TARGET)
    return next(x for x in candidates(problem, TARGET, wide=True) if x not in usual)


def lowered_with_stored_schedules():
    module = module_of()
    assign_schedules(module, TARGET, lambda problem: stored_schedule(problem, GPU, TARGET))
    ((_, _, (op,)),) = fused_ops(module)
    return op.schedule.data


def test_a_saved_schedule_is_found_again():
    schedule = unusual_schedule(problem_of())
    assert stored_schedule(problem_of(), GPU, TARGET) is None
    path = save_schedule(problem_of(), GPU, schedule, 12.5)
    assert list(tuning_folder().iterdir()) == [path]
    assert lowered_with_stored_schedules() == schedule


def test_tuning_again_replaces_the_schedule():
    problem = problem_of()
    for schedule in candidates(problem, TARGET)[:2]:
        save_schedule(problem, GPU, schedule, 12.5)
        assert stored_schedule(problem, GPU, TARGET) == schedule


@pytest.mark.parametrize("flags", ["-t bf16", "-seq_len_k 2048", "-causal false", "-softcap 30"])
def test_another_problem_has_its_own_file(flags):
    assert path_of(problem_of(flags), GPU) != path_of(problem_of(), GPU)


def test_another_gpu_does_not_get_the_schedule():
    problem = problem_of()
    save_schedule(problem, GPU, unusual_schedule(problem), 12.5)
    assert stored_schedule(problem, "NVIDIA H200", TARGET) is None


def test_a_file_of_format_1_still_opens():
    tuning_folder().mkdir()
    (tuning_folder() / FORMAT_1_NAME).write_text(FORMAT_1_TEXT)
    found = stored_schedule(problem_of(), GPU, TARGET)
    assert found == Schedule(**json.loads(FORMAT_1_TEXT)["schedule"])


def test_a_file_without_a_size_class_serves_the_sizes_that_have_none_of_their_own():
    ((_, tracer, (op,)),) = fused_ops(parse(to_text(module_of()).replace("1024", "?")))
    problem = Problem(op, tracer)
    small, large = (dict.fromkeys(typical_sizes(problem), n) for n in (1024, 8192))
    tuning_folder().mkdir()
    (tuning_folder() / ANY_SIZE_NAME).write_text(ANY_SIZE_TEXT)
    old = Schedule(**json.loads(ANY_SIZE_TEXT)["schedule"])
    save_schedule(problem, GPU, new := replace(old, stages=2), 12.5, large)
    assert [stored_schedule(problem, GPU, TARGET, sizes) for sizes in (small, large)] == [old, new]


@pytest.mark.parametrize("change", [{"keys": 256, "stages": 9}, {"rows": 17}], ids=str)
def test_an_unfit_schedule_is_ignored(change):
    problem = problem_of()
    save_schedule(problem, GPU, replace(unusual_schedule(problem), **change), 12.5)
    assert lowered_with_stored_schedules() == choose_schedule(problem, TARGET)


@pytest.mark.parametrize(
    ("data", "place", "reason"),
    [
        pytest.param(b"", ":1:1", "Expecting value", id="empty"),
        pytest.param(b'{\n "format": 1,\n "schedule": ', ":3:14", "Expecting value", id="cut-short"),
        pytest.param(b"\xff\xfe\x00", "", "decode", id="binary"),
        pytest.param(b"[1]", "", "list", id="no-record"),
        pytest.param(b'{"format": 1}', "", "schedule", id="no-schedule"),
        pytest.param(b'{"format": 1, "schedule": {"rows": 64}}', "", "keys", id="no-keys"),
        pytest.param(b'{"format": 99}', "", "format 99", id="later-format"),
    ],
)
def test_a_damaged_file_gives_one_clear_error(data, place, reason):
    problem = problem_of()
    tuning_folder().mkdir()
    (path := path_of(problem, GPU)).write_bytes(data)
    with pytest.raises(CompileError) as caught:
        stored_schedule(problem, GPU, TARGET)
    (line,) = str(caught.value).splitlines()
    start = f"{path}{place}: error: cannot read this tuning file"
    assert line.startswith(start)
    assert reason in line.removeprefix(start)
    assert line.endswith("delete it, or tune again")
