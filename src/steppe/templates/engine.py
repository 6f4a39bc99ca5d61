"""Renders one template with the gotpl library, and corrects where gotpl differs from Go."""

import fnmatch
import re
from collections.abc import Callable
from itertools import pairwise
from typing import NoReturn

import gotpl

from steppe.templates.dependencies import RenderDependencies
from steppe.templates.functions.catalog import all_functions
from steppe.templates.gotpl_internals import (
    INVALID,
    UNTYPED_NIL,
    TemplateCallArityError,
    TemplateCallTypeError,
    Token,
    TokenKind,
    call_spec,
    invoke_template_function,
    lex,
)
from steppe.templates.rendering import (
    MAX_BYTES,
    MAX_DEPTH,
    MAX_ITERATIONS,
    MAX_MEMORY,
    Outcome,
    Request,
)
from steppe.templates.values import FunctionError, Functions, to_bytes, unwrapped

_BUDGET = gotpl.ExecutionBudget(
    max_output_chars=MAX_BYTES, max_iterations=MAX_ITERATIONS, max_template_depth=MAX_DEPTH
)
_FORBIDDEN_FIELD = re.compile(r"(?:attribute|method|property) '(.*)' is not allowed")
_LONGEST_ERROR = 400


class _NoData(int):
    """The top-level dot. Like Go's nil data, it is false and empty, and allows any field."""

    def __gotemplate_lookup__(self, name: str) -> object:
        return self

    def __str__(self) -> str:
        return "<no value>"


def render(request: Request) -> Outcome:
    deps = RenderDependencies(request)
    try:
        data = None if request.error_on_missing_key else _NoData()
        output = to_bytes(parse(deps).render(data))
    except gotpl.TemplateError as error:
        return deps.outcome(error=_error_message(error)[:_LONGEST_ERROR])
    except RecursionError:
        return deps.outcome(error="it nests too deeply")
    except MemoryError:
        return deps.outcome(error=f"it needs more than {MAX_MEMORY >> 20} MiB of memory")
    if len(output) > MAX_BYTES:
        return deps.outcome(error=f"its output is larger than {MAX_BYTES >> 20} MiB")
    return deps.outcome(output)


def parse(deps: RenderDependencies) -> gotpl.Template:
    """Parse the request's template, with only the functions that it names.

    Raises gotpl.TemplateSyntaxError.
    """
    request = deps.request
    left, right = request.delimiters
    tokens = list(lex(request.source, left_delimiter=left, right_delimiter=right))

    def execute_template(name: str, data: object = None) -> str:
        return template.render_template(name, data)

    known = all_functions(deps) | {"executeTemplate": execute_template}
    names = {token.value for token in tokens if token.kind is TokenKind.IDENTIFIER}
    functions: Functions = {
        name: _guarded(name, _denied if _is_denied(name, request) else known[name], request)
        for name in names & known.keys()
    }
    template = gotpl.Template(
        _with_chains_bracketed(request.source, tokens),
        delimiters=request.delimiters,
        functions=functions,
        missing_key="error" if request.error_on_missing_key else "zero",
        sandbox=_sandbox(tokens, functions),
    )
    return template


def _with_chains_bracketed(source: str, tokens: list[Token]) -> str:
    """gotpl takes `scratch.Set` for two arguments, but understands `(scratch).Set`."""
    data, pieces, done = source.encode(), [], 0
    for token, following in pairwise(tokens):
        if token.kind is TokenKind.IDENTIFIER and following.kind is TokenKind.FIELD:
            pieces += [data[done : token.start], f"({token.value})".encode()]
            done = token.end
    return b"".join([*pieces, data[done:]]).decode()


def _sandbox(tokens: list[Token], functions: Functions) -> gotpl.SandboxPolicy:
    """Allow only capitalised fields, as Go does. That keeps Python's, such as `.format`, hidden."""
    fields = {token.value[1:] for token in tokens if token.kind is TokenKind.FIELD}
    exported = {name for name in fields if name[0].isupper()}
    return gotpl.SandboxPolicy(
        allow_attributes=exported,
        allow_properties=exported,
        allow_methods=exported,
        allow_functions=functions,
        allow_custom_lookup=True,
        max_template_chars=MAX_BYTES,
        default_budget=_BUDGET,
    )


def _is_denied(name: str, request: Request) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in request.denied)


def _denied(*arguments: object) -> NoReturn:
    raise FunctionError("it is disabled by the node's client.template.function_denylist")


def _guarded(name: str, function: Callable[..., object], request: Request) -> Callable[..., object]:
    """Wrap a function to accept a variable's item as a string, and keep values out of errors."""
    spec = call_spec(function)
    texts = {n for n, kind in enumerate(spec.positional_annotations if spec else ()) if kind is str}

    def call(*given: object) -> object:
        arguments = [
            None
            if each is INVALID or each is UNTYPED_NIL
            else unwrapped(each)
            if n in texts
            else each
            for n, each in enumerate(given)
        ]
        try:
            return _result(invoke_template_function(name, function, arguments))
        except gotpl.TemplateExecutionError as error:
            if name == "executeTemplate":
                raise
            cause = _cause(error, arguments, request.source)
        except (FunctionError, TemplateCallArityError, TemplateCallTypeError) as error:
            cause = str(error)
        except MemoryError:
            cause = f"it needs more than {MAX_MEMORY >> 20} MiB of memory"
        except Exception as error:
            cause = _cause(error, arguments, request.source)
        raise gotpl.TemplateExecutionError(f"error calling {name}: {cause}")

    return call


def _result(value: object) -> object:
    if not isinstance(value, gotpl.FunctionResult):
        return value
    if value.error is not None:
        raise value.error
    return value.value


def _cause(error: Exception, arguments: list[object], source: str) -> str:
    """An error's message, if every argument is in the template.

    Otherwise it could quote a secret.
    """
    if all(isinstance(each, str | int | float) and str(each) in source for each in arguments):
        return str(error)
    return "it cannot use the values that it was given, which are not shown as they may be secret"


def _error_message(error: gotpl.TemplateError) -> str:
    if isinstance(error, gotpl.TemplateSyntaxError):
        return f"line {error.line}: {str(error).partition(' ')[2]}"
    assert isinstance(error, gotpl.TemplateExecutionError)
    message = _FORBIDDEN_FIELD.sub(
        r"cannot take the field \1 of a value that has none", error.message
    )
    return f"line {error.line}: {message}"
