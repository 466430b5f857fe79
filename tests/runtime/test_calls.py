"""What `attnc.compile` and its callable accept, and what they say about the rest."""

import attnc
import pytest
import torch
from support.attention import named
from support.examples import EXAMPLES, SLIDING_WINDOW, sliding_window_arguments

MISTAKES = named(
    {
        "too-few": (lambda q, k, v, last: (q, k, v), r"expected 4 argument\(s\), but got 3"),
        "too-many": (lambda *all: (*all, all[0]), r"expected 4 argument\(s\), but got 5"),
        "shape": (
            lambda q, k, v, last: (q, k[:, :1000], v, last),
            r"k must be torch.float16 of shape \[2, 1024, 64\], but is .* of shape \[2, 1000, 64\]",
        ),
        "rank": (lambda q, k, v, last: (q[None], k, v, last), r"q must be .* of shape \[1, 2, 4, 64\]"),
        "type": (
            lambda q, k, v, last: (q, k, v.bfloat16(), last),
            "v must be torch.float16 .* torch.bfloat16",
        ),
        "index-type": (lambda *all: (*all[:3], all[3].long()), "position must be torch.int32 .* torch.int64"),
        "list": (lambda *all: (*all[:3], [40, 900]), "argument 3 must be a dense torch tensor, not list"),
        "sparse": (lambda q, *rest: (q.to_sparse(), *rest), "argument 0 must be a dense torch tensor"),
        "devices": (
            lambda *all: (*all[:3], all[3].to("meta")),
            "argument 3 is on meta, but argument 0 is on",
        ),
        "no-backend": (lambda *all: [x.to("meta") for x in all], "kernels run on .* not on meta"),
        "gradient": (lambda q, *rest: (q.clone().requires_grad_(), *rest), "argument 0 requires a gradient"),
    }
)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_call_is_refused_before_and_after_a_right_one(mistake, device):
    spoil, message = mistake
    compiled, arguments = attnc.compile(SLIDING_WINDOW), sliding_window_arguments(device)
    results = []
    for _ in range(2):
        with pytest.raises(
            attnc.CompileError, match=rf"sliding_window.mlir:\d+:\d+: error: {message}"
        ) as caught:
            compiled(*spoil(*arguments))
        assert isinstance(caught.value, ValueError)
        results.append(compiled(*arguments))
    assert torch.equal(*results)


@pytest.mark.gpu_only
def test_a_position_that_is_left_on_the_host(device):
    compiled, (*tensors, last) = attnc.compile(SLIDING_WINDOW), sliding_window_arguments(device)
    compiled(*tensors, last)
    with pytest.raises(ValueError, match="argument 3 is on cpu, but argument 0 is on cuda"):
        compiled(*tensors, last.cpu())


def test_parameters_are_accepted_when_no_gradient_is_wanted(device):
    compiled, (q, *rest) = attnc.compile(SLIDING_WINDOW), sliding_window_arguments(device)
    with torch.no_grad():
        assert torch.equal(compiled(torch.nn.Parameter(q), *rest), compiled(q, *rest))


@pytest.mark.parametrize(("keys", "values"), [(9, 8), (8, 9), (0, 0)])
def test_dynamic_lengths_that_do_not_fit_together(keys, values, device):
    compiled = attnc.compile(EXAMPLES / "dynamic_length.mlir")
    q, k, v = (torch.ones(4, n, 64, dtype=torch.float16, device=device) for n in (8, keys, values))
    assert compiled(q, q, q).unique().tolist() == [1]
    with pytest.raises(ValueError, match=r"dynamic_length\.mlir:\d+:\d+: error: "):
        compiled(q, k, v)


def test_each_call_has_its_own_result_and_leaves_its_arguments(device):
    compiled, (q, k, v, last) = attnc.compile(SLIDING_WINDOW), sliding_window_arguments(device)
    first = compiled(q, k, v, last)
    kept = first.clone()
    assert torch.equal(compiled(q, k, -v, last), -kept) and torch.equal(first, kept)
    assert all(map(torch.equal, (q, k, v, last), sliding_window_arguments(device)))


def test_a_graph_may_be_a_path_a_text_or_a_module():
    module = attnc.load(SLIDING_WINDOW)
    before = attnc.to_text(module)
    graphs = SLIDING_WINDOW, str(SLIDING_WINDOW), SLIDING_WINDOW.read_text(), module
    first, *others = (attnc.compile(graph)(*sliding_window_arguments()) for graph in graphs)
    assert all(torch.equal(first, other) for other in others)
    assert attnc.to_text(module) == before


def test_a_missing_file(tmp_path):
    with pytest.raises(attnc.CompileError, match=r"absent\.mlir: error: .*No such file"):
        attnc.compile(tmp_path / "absent.mlir")
