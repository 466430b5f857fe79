"""Files as people save them, positions, limits, and text that is wrong in any way."""

import random
import re
from pathlib import Path

import pytest
from attnc.dialects import limits, tosa
from attnc.dialects.diagnostics import CompileError, origin, verify, where
from attnc.dialects.parser import load, parse
from attnc.dialects.printer import to_text
from support.corpus import corpus_files
from xdsl.dialects.builtin import TensorType, f32
from xdsl.rewriter import InsertPoint, Rewriter

LIT_FOLDER = Path(__file__).parents[1] / "lit" / "dialects"
SAMPLE = """\
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = arith.constant dense<[1.0,
                             0xFF800000]> : tensor<2xf32>
  %1 = tosa.add %x, %0 : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32> loc(#add)
  return %1 : tensor<2xf32>
}
#add = loc("add"(callsite("model.py":12:4 at "main.py":1:1)))
"""


@pytest.mark.parametrize("path", corpus_files())
def test_corpus_round_trip(path):
    module = load(path)
    custom = to_text(module)
    assert to_text(parse(custom)) == custom
    assert to_text(parse(to_text(module, generic=True, locations=True))) == custom


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SAMPLE,
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("  ", "\t"),
        SAMPLE.replace("\n", " // größer > 注意\n"),
        SAMPLE.rstrip(),
        "module {" + SAMPLE.replace("}\n#", "}}\n#"),
    ],
    ids=["bom", "crlf", "tabs", "comments", "no-final-newline", "module"],
)
def test_file_variant(text, tmp_path):
    (tmp_path / "a.mlir").write_bytes(text.encode())
    assert to_text(load(tmp_path / "a.mlir")) == to_text(parse(text)) == to_text(parse(SAMPLE))


def test_a_comment_ends_at_a_lone_carriage_return(tmp_path):
    (tmp_path / "a.mlir").write_text(f"// note\n{SAMPLE}", newline="\r")
    assert to_text(load(tmp_path / "a.mlir")) == to_text(parse(SAMPLE))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", r":1:1: error: unexpected end of file: expected an operation"),
        (SAMPLE[:135].encode(), r":3:\d+: error: unexpected end of file"),
        (b"module {}\n// caf\xe9", r":2:7: error: the file is not UTF-8 text"),
        (b"ML\xefR\x01", r": error: this is MLIR bytecode"),
        (b'%0 = arith.constant dense<"0x' + b"00" * 100_000, r":1:26: error: expected a literal"),
        (b'module attributes {a = "' + b"a" * 100_000, r":1:24: error: .* the string has no closing quote"),
    ],
    ids=["empty", "truncated", "latin-1", "bytecode", "cut-literal", "cut-string"],
)
def test_bad_file(data, message, tmp_path):
    (tmp_path / "a.mlir").write_bytes(data)
    with pytest.raises(CompileError, match=r"a\.mlir" + message):
        load(tmp_path / "a.mlir")


def test_unreadable_path(tmp_path):
    for path in (tmp_path, tmp_path / "missing.mlir"):
        with pytest.raises(CompileError, match="error: cannot read the file"):
            load(path)


def test_new_ops_inherit_position_and_origin():
    module = parse(SAMPLE, "a.mlir")
    _, _, constant, add, _ = module.walk()
    assert (where(constant), origin(constant)) == ("a.mlir:2:3", None)
    wrong = tosa.create("exp", [add], TensorType(f32, [3]), location=add.location)
    Rewriter.insert_op(wrong, InsertPoint.after(add))
    with pytest.raises(CompileError, match=r"^a.mlir:4:3: error: tosa.exp: .* \(from model.py:12:4\)$"):
        verify(module)


def test_verify_sees_a_use_before_its_definition():
    module = parse(SAMPLE, "a.mlir")
    _, _, constant, add, _ = module.walk()
    constant.detach()
    Rewriter.insert_op(constant, InsertPoint.after(add))
    with pytest.raises(CompileError, match=r"4:3: error: tosa\.add: operand 1 is not defined before"):
        verify(module)


def with_attribute(attribute: str) -> str:
    return f"module attributes {{a = {attribute}}} {{}}"


def alias_chain(length: int, step: str) -> str:
    links = "".join(f"#a{n + 1} = {step.format(f'#a{n}')}\n" for n in range(length))
    return f"#a0 = loc(unknown)\n{links}{with_attribute(f'#a{length}')}"


NESTINGS = {
    "regions": lambda n: "module {" * n + "}" * n,
    "generic-regions": lambda n: '"builtin.module"() ({' * n + "^bb0:" + "}) : () -> ()" * n,
    "arrays": lambda n: with_attribute("[" * n + "]" * n),
    "dictionaries": lambda n: with_attribute("{a = " * n + "1" + "}" * n),
    "types": lambda n: with_attribute("tuple<" * n + ">" * n),
    "locations": lambda n: "module {} loc(" + "fused[" * n + "]" * n + ")",
    "parentheses": lambda n: with_attribute(f"affine_map<(d0) -> ({'(' * n}d0{')' * n})>"),
    "sums": lambda n: with_attribute(f"affine_map<(d0) -> (d0{' + d0' * n})>"),
    "aliases": lambda n: alias_chain(n, "[{}]"),
}


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_depth_limits(nest):
    printed = to_text(parse(nest(limits.MAX_NESTING_DEPTH - 5)))
    assert to_text(parse(printed)) == printed
    with pytest.raises(CompileError, match="deeper than the limit"):
        parse(nest(20_000))


def test_size_limits(monkeypatch, tmp_path):
    with pytest.raises(CompileError, match="aliases expand beyond the limit"):
        parse(alias_chain(60, "[{0}, {0}]"))
    with pytest.raises(CompileError, match="rank 33 is above the limit"):
        parse(with_attribute(f"tensor<{'1x' * 33}f32>"))
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    (tmp_path / "a.mlir").write_text(SAMPLE)
    with pytest.raises(CompileError, match="larger than the limit of 100 bytes"):
        load(tmp_path / "a.mlir")


def test_long_chain():
    links = "".join(f"%{n + 1} = tosa.exp %{n} : (tensor<f32>) -> tensor<f32>\n" for n in range(5000))
    module = parse(f"func.func @f(%0: tensor<f32>) {{\n{links}return\n}}", "a.mlir")
    assert where(list(module.walk())[-1]) == "a.mlir:5002:1"


def mutate(text: str, chance: random.Random) -> str:
    pieces = re.findall(r"\d+|[a-zA-Z_]+|\s+|.", text)
    for _ in range(chance.randint(1, 2)):
        at = chance.randrange(len(pieces))
        similar = [piece for piece in pieces if piece.isdigit() == pieces[at].isdigit()]
        odd = chance.choice(["?", "-1", "0", "9" * 30, "0x", "1.0e999", '"', "\\", "\0", "é", "²"])
        pieces[at] = chance.choice(["", pieces[at] * 2, odd, chance.choice(similar), chance.choice(similar)])
    text = "".join(pieces)
    return text[: chance.randrange(len(text))] if chance.random() < 0.1 else text


def fuzz(texts: list[str], seed: int, rounds: int) -> int:
    """Each mutant is refused in one line, or is a module that reads back as printed. Counts the latter."""
    chance, accepted = random.Random(seed), 0
    for _ in range(rounds):
        mutant = mutate(chance.choice(texts), chance)
        try:
            printed = to_text(parse(mutant, "a.mlir"))
        except CompileError as error:
            assert re.fullmatch(r"a\.mlir:\d+:\d+: error: .{1,410}", str(error)), mutant
            assert "Recursion" not in str(error), mutant
        else:
            accepted += 1
            assert to_text(parse(printed)) == printed, mutant
    return accepted


@pytest.mark.parametrize(
    "name",
    ["tosa", "tosa-invalid", "spellings", "locations", "syntax-invalid", "migraphx", "migraphx-invalid"],
)
def test_mutated_text(name):
    parts = (LIT_FOLDER / f"{name}.mlir").read_text().split("// -----\n")
    texts = [code for part in parts if (code := re.sub(r"//.*", "", part).strip())]
    accepted = fuzz(texts, seed=0, rounds=300)
    assert accepted < 300 and (accepted > 0 or name.endswith("invalid"))
