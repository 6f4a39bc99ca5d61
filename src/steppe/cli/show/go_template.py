"""The `-t` flag: Go templates, with the Sprig functions."""

import gotpl
from gotpl.funcs.sprig import text_func_map

from steppe.model.errors import Invalid


def render(source: str, data: object) -> str:
    try:
        return gotpl.render(source, data, name="-t", functions=text_func_map())
    except gotpl.TemplateError as error:
        raise Invalid(f"cannot format the output: {error}") from None
