"""MLIR's tokens, by one regular expression.

xDSL's lexer is several times slower, and takes exponential time on a string with no closing quote.
"""

import re

from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Span, Token
from xdsl.utils.mlir_lexer import (
    KIND_BY_PUNCTUATION_SPELLING,
    MLIRLexer,
    MLIRToken,
    MLIRTokenKind,
    StringLiteral,
)

_NAME = r"[a-zA-Z_][\w$.]*+"
_SUFFIX = r"(?:\d++|[a-zA-Z$._-][\w$.-]*+)"
_STRING = r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9a-fA-F]{2})*+"'

# A group is named after the kind of token that it matches.
_TOKEN = re.compile(
    rf"""(?:\s++|//[^\n]*+)*+(?:
      (?P<punctuation>->|\.\.\.|\{{-\#|\#-\}}|[-:,=<>{{}}()\[\]+?/*|])
    | (?P<PERCENT_IDENT>%{_SUFFIX})
    | (?P<BARE_IDENT>{_NAME})
    | (?P<FLOAT_LIT>\d++\.\d*+(?:[eE][+-]?\d++)?)
    | (?P<INTEGER_LIT>0x[0-9a-fA-F]++|\d++)
    | (?P<STRING_LIT>{_STRING})
    | (?P<EXCLAMATION_IDENT>!{_SUFFIX})
    | (?P<HASH_IDENT>\#{_SUFFIX})
    | (?P<CARET_IDENT>\^{_SUFFIX})
    | (?P<AT_IDENT>@(?:{_NAME}|{_STRING}))
    | (?P<EOF>\Z)
    | (?P<unexpected>.)
    )""",
    re.VERBOSE | re.ASCII,
)
_KINDS = {kind.name: kind for kind in MLIRTokenKind}


class Lexer(MLIRLexer):
    def lex(self) -> MLIRToken:
        match = _TOKEN.match(self.input.content, self.pos)
        assert match is not None and match.lastgroup is not None
        group = match.lastgroup
        start, self.pos = match.span(group)
        span = Span(start, self.pos, self.input)
        if group == "punctuation":
            return Token(KIND_BY_PUNCTUATION_SPELLING[match[group]], span)
        if group == "unexpected":
            if match[group] == '"':
                raise ParseError(span, "the string has no closing quote, or a bad escape")
            raise ParseError(span, f"unexpected character {match[group]!r}")
        if group == "STRING_LIT" and not _is_text(span):
            return Token(MLIRTokenKind.BYTES_LIT, span)
        return Token(_KINDS[group], span)


def _is_text(span: Span[str]) -> bool:
    """Whether a string's escapes spell UTF-8, which is how MLIR prints a name that is not ASCII."""
    if span.input.content.find("\\", span.start, span.end) >= 0:
        try:
            StringLiteral.from_span(span).bytes_contents.decode()
        except UnicodeDecodeError:
            return False
    return True
