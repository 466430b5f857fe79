"""Parsing of flags, with errors of one line."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from xdsl.utils.exceptions import DiagnosticException


class ArgumentParser(argparse.ArgumentParser):
    def __init__(self, name: str, **settings: Any):
        super().__init__(name, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise DiagnosticException(message)


def integer_type(least: int, most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        try:
            if least <= int(text) <= most:
                return int(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected an integer from {least} to {most}, not '{text}'")

    return convert


def integer_list(element: Callable[[str], int]) -> Callable[[str], list[int]]:
    return lambda text: [element(part) for part in text.split(",")]
