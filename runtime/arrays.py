"""Arguments and results as `.npz` files, NumPy arrays and PyTorch tensors. NumPy holds bf16 and f8 in f32."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from tokenize import TokenError
from typing import Any

import numpy as np
import torch
from xdsl.dialects.builtin import (
    IndexType,
    IntegerType,
    Signedness,
    bf16,
    f16,
    f32,
    f64,
    i1,
    i8,
    i16,
    i32,
    i64,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue

from ..dialects.constants import FLOAT8, numpy_dtype
from ..dialects.diagnostics import CompileError
from ..dialects.types import element_of
from ..lowering.emit.torch_constants import torch_dtype
from ..reference.interpreter import body_and_results, fits


def torch_type(element_type: Attribute) -> torch.dtype:
    return getattr(torch, torch_dtype(element_type).removeprefix("torch."))


ELEMENT_TYPES = {
    torch_type(type): type
    for type in (FLOAT8, f16, bf16, f32, f64, i1, i8, i16, i32, i64, IntegerType(8, Signedness.UNSIGNED))
}


def to_torch(array: np.ndarray, element_type: Attribute) -> torch.Tensor:
    tensor = torch.from_numpy(np.require(array, numpy_dtype(element_type), ["C", "W"]))
    return tensor.to(torch_type(element_type))


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    tensor = tensor.cpu()
    return (tensor.float() if tensor.dtype in (torch.bfloat16, torch.float8_e4m3fn) else tensor).numpy()


@dataclass(frozen=True)
class HostView:
    """A tensor that copies and converts only the parts that are read."""

    tensor: torch.Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    def __getitem__(self, index: Any) -> np.ndarray:
        return to_numpy(self.tensor[index])


def results_file(results: Sequence[torch.Tensor]) -> bytes:
    """An `.npz` file with the keys `out0`, `out1`, ..."""
    stream = io.BytesIO()
    arrays = {f"out{index}": to_numpy(result) for index, result in enumerate(results)}
    np.savez(stream, **arrays)  # pyright: ignore[reportArgumentType]
    return stream.getvalue()


def load_inputs(path: str, function: FuncOp) -> tuple[list[torch.Tensor | int], dict[int, np.ndarray]]:
    """The function's arguments in an `.npz` file, and those of its results that the file records."""
    arrays, results = _read(path), body_and_results(function)[1]
    arguments: dict[str, SSAValue] = {f"arg{value.index}": value for value in function.args}
    values = arguments | {f"out{index}": value for index, value in enumerate(results)}
    for key, value in arguments.items():
        if key not in arrays:
            held = ", ".join(arrays) or "nothing"
            raise CompileError.at(path, f"there is no array {key}, for {value.type}; the file holds {held}")
    for key, array in arrays.items():
        if key in values:
            arrays[key] = _conform(array, values[key], path, key)
        elif re.fullmatch(r"(arg|out)\d+", key):
            counts = f"{len(arguments)} argument(s) and {len(results)} result(s)"
            raise CompileError.at(path, f"there is an array {key}, but the function has {counts}")
    recorded = {index: arrays[f"out{index}"] for index in range(len(results)) if f"out{index}" in arrays}
    return [
        int(arrays[key]) if isinstance(value.type, IndexType) else to_torch(arrays[key], element_of(value))
        for key, value in arguments.items()
    ], recorded


def _read(path: str) -> dict[str, np.ndarray]:
    try:
        with open(path, "rb") as stream:
            # A zip archive is read from its end, which a pipe does not allow.
            source = stream if stream.seekable() else io.BytesIO(stream.read())
            with zipfile.ZipFile(source) as archive:
                return {
                    name.removesuffix(".npy"): np.lib.format.read_array(
                        archive.open(name), allow_pickle=False
                    )
                    for name in archive.namelist()
                    if name.endswith(".npy")
                }
    except OSError as error:
        raise CompileError.at(path, f"cannot read the file: {error.strerror or error}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        EOFError,
        RuntimeError,
        SyntaxError,
        TokenError,
    ) as error:
        raise CompileError.at(path, f"this is not an .npz file of numeric arrays: {error}") from None


def _conform(array: np.ndarray, value: SSAValue, path: str, key: str) -> np.ndarray:
    """The array in the value's dtype, if no element changes on the way."""
    if not fits(array.shape, value):
        raise CompileError.at(path, f"{key} has shape {list(array.shape)}, but must be a {value.type}")
    dtype = numpy_dtype(element_of(value))
    if array.dtype == dtype:
        return array
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
            # The first test sees a change of sign, and the second a rounding that promotion would hide.
            if all(
                np.array_equal(each, array, equal_nan=True)
                for each in (converted, converted.astype(array.dtype))
            ):
                return converted
    raise CompileError.at(
        path, f"{key} holds {array.dtype} values that a {value.type} cannot; save it as {dtype}"
    )
