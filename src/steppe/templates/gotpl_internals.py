"""Everything that Steppe takes from gotpl's private modules, for want of a public equivalent.

gotpl is pinned to one version because of these. Check each of them before raising the pin.
"""

from gotpl.parse.lexer import lex
from gotpl.parse.tokens import Token, TokenKind
from gotpl.runtime.callables import (
    TemplateCallArityError,
    TemplateCallTypeError,
    call_spec,
    invoke_template_function,
)
from gotpl.runtime.gofmt import sprintf
from gotpl.runtime.values import INVALID, UNTYPED_NIL

__all__ = [
    "INVALID",
    "UNTYPED_NIL",
    "TemplateCallArityError",
    "TemplateCallTypeError",
    "Token",
    "TokenKind",
    "call_spec",
    "invoke_template_function",
    "lex",
    "sprintf",
]
