"""Compiles random spellings of random attention variants, and compares the kernels with the reference.

For a long run: ATTNC_FUZZ_GRAPHS=5000 ATTNC_FUZZ_SEED=1 pytest -s tests/fuzz/test_spellings.py
"""

import os
from collections import Counter
from random import Random

import attnc
from attnc.dialects.functions import entry_function
from attnc.dialects.types import element_of
from attnc.reference.verification import verify
from attnc.runtime.arrays import to_numpy, to_torch
from hypothesis import HealthCheck, Phase, given, seed, settings
from spellings import Spelling
from variants import variants

GRAPHS = int(os.environ.get("ATTNC_FUZZ_GRAPHS", 200))
SEED = int(os.environ.get("ATTNC_FUZZ_SEED", 0))
SPELLINGS = 2


def named_masks(op):
    operands = op.current_seq_len, op.prefix_offset, op.sinks, op.mask_body.first_block
    return op.causal, op.slidingWindowSize, op.localWindow, [x is not None for x in operands]


def check_spelling(variant, number):
    """Gives the fused attention ops."""
    spelling = Spelling(variant, Random(variant.seed + number))
    module = spelling.module.clone()
    attnc.passes.TosaToRock().apply(attnc.context(), module)
    module.verify()
    ops = [op for op in module.walk() if op.name == "rock.attention"]

    types = map(element_of, entry_function(module).args)
    results = attnc.compile(module)(*map(to_torch, spelling.arguments, types))
    arrays = [to_numpy(x) for x in (results if isinstance(results, tuple) else [results])]
    verdict = verify(spelling.module, spelling.arguments, arrays)
    assert verdict.ok, f"spelling {number}: {verdict}"
    if variant.flaw is None and (ops or not spelling.hides_everything()):
        assert len(ops) == 1, f"spelling {number} is not fused"
        if variant.lse and not variant.probabilities:
            assert ops[0].lse is not None, f"spelling {number} computes its LSE outside the kernel"
        # With a single key, Q and K can swap their roles.
        assert ops[0].heads_per_kv == variant.ratio or variant.keys == 1, f"spelling {number} repeats K or V"
        fused_results = verdict.comparisons[: len(ops[0].results)]
        assert not any(result.kept_nans for result in fused_results), f"spelling {number}: {verdict}"
    return ops


def check_variant(variant):
    ops = [op for number in range(SPELLINGS) for op in check_spelling(variant, number)]
    if variant.flaw is None:
        assert all(named_masks(op) == named_masks(ops[0]) for op in ops), [named_masks(op) for op in ops]
    return len(ops)


def test_every_spelling_fuses_alike_and_is_right():
    counts = Counter()

    @seed(SEED)
    @settings(
        max_examples=GRAPHS // SPELLINGS,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(variants())
    def check(variant):
        kind = "sound" if variant.flaw is None else "flawed"
        counts.update({f"{kind} and fused": check_variant(variant), kind: SPELLINGS})
        counts["over 256 keys"] += SPELLINGS * (variant.keys > 256)

    check()
    print(dict(counts))
    assert counts["sound"] + counts["flawed"] >= GRAPHS - SPELLINGS
