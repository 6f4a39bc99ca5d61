"""`nomadVar`, `nomadVarExists`, `nomadVarList` and `nomadVarListSafe`."""

import re
from datetime import datetime

from gotpl import TemplateExecutionError

from steppe.model.time import SECOND, to_datetime
from steppe.model.variable import Variable, VariableMetadata
from steppe.protocol.lookups import Found, ListVariables, Lookup, ReadVariable
from steppe.templates.dependencies import RenderDependencies
from steppe.templates.rendering import Request
from steppe.templates.values import FunctionError, Functions, Item, Struct

_QUERY = re.compile(r"([\w~/-]{0,256})(?:@([\w-]{1,128})(?:\.([\w-]{1,128}))?)?", re.ASCII)


class _Time(int):
    """Nanoseconds, which print as a date."""

    def __str__(self) -> str:
        fraction = f".{self % SECOND:09}".rstrip("0").rstrip(".")
        return f"{to_datetime(self):%Y-%m-%d %H:%M:%S}{fraction} +0000 UTC"

    @property
    def Time(self) -> datetime:
        return to_datetime(self)


class _Metadata(Struct):
    def __init__(self, of: VariableMetadata, **more: object) -> None:
        super().__init__(
            Namespace=of.namespace,
            Path=of.path,
            CreateIndex=of.create_index,
            ModifyIndex=of.modify_index,
            CreateTime=_Time(of.create_time),
            ModifyTime=_Time(of.modify_time),
            **more,
        )

    def __str__(self) -> str:
        return str(self.fields["Path"])

    def as_json(self) -> object:
        return {k: int(v) if isinstance(v, _Time) else v for k, v in self.fields.items()}


class Items(dict[str, Item]):
    """A variable's items.

    A method such as `Keys` hides an item of that name, except from `index`.
    """

    def __init__(self, variable: Variable, is_strict: bool) -> None:
        super().__init__({key: Item(key, text) for key, text in sorted(variable.items.items())})
        self._variable, self._is_strict = variable, is_strict

    def __missing__(self, key: str) -> Item:
        return Item()

    def __gotemplate_lookup__(self, name: str) -> object:
        match name:
            case "Keys":
                return list(self)
            case "Values":
                return list(self.values())
            case "Tuples":
                return [Struct(K=key, V=item) for key, item in self.items()]
            case "ItemsMap":
                return dict(self._variable.items)
            case "Metadata":
                return _Metadata(self._variable)
            case "Parent":
                return _Metadata(self._variable, Items=self)
        if self._is_strict and name not in self:
            raise TemplateExecutionError(f'the variable has no item "{name}"')
        return self[name]


def _locate(request: Request, query: str, kind: str) -> tuple[str, str, str]:
    """The namespace, the path, and the name by which Nomad's users know the lookup."""
    if not (match := _QUERY.fullmatch(query.strip())):
        raise FunctionError(
            'write PATH or PATH@NAMESPACE, with letters, digits, "-", "_", "~" and "/"'
        )
    if match[3] not in (None, request.region):
        raise FunctionError("a template cannot read the variables of another region")
    namespace, path = match[2] or request.namespace, match[1].strip("/")
    return namespace, path, f"nomad.var.{kind}({path}@{namespace}.{request.region})"


def functions(deps: RenderDependencies) -> Functions:
    request = deps.request

    def ask(lookup: Lookup, name: str) -> Found | None:
        """The lookup's result. If access is denied, wait: a policy may yet be attached."""
        found: Found | None = deps.ask(lookup, name)
        if found and found.refusal:
            deps.wait_for(name, found.refusal)
            return None
        return found

    def read(query: str, *, is_needed: bool) -> Variable | None:
        namespace, path, name = _locate(request, query, "block" if is_needed else "get")
        if not path:
            return None
        found = ask(ReadVariable(namespace=namespace, path=path), name)
        if found and is_needed and not found.variable:
            deps.wait_for(name)
        return found.variable if found else None

    def nomad_var(query: str) -> Items | None:
        if not (variable := read(query, is_needed=True)):
            return None
        deps.depend_on(query, variable.modify_index, variable.modify_time)
        deps.keep_secret(*variable.items.values())
        return Items(variable, request.error_on_missing_key)

    def exists(query: str) -> bool:
        is_there = read(query, is_needed=False) is not None
        deps.depend_on(query, is_there)
        return is_there

    def listed(query: str = "", *, is_needed: bool = False) -> list[_Metadata]:
        namespace, prefix, name = _locate(request, query, "list")
        found = ask(ListVariables(namespace=namespace, prefix=prefix), name)
        if found and is_needed and not found.variables:
            deps.wait_for(name)
        variables = found.variables if found else ()
        deps.depend_on(query, [(each.path, each.modify_time) for each in variables])
        return [_Metadata(each) for each in variables]

    def listed_safely(query: str = "") -> list[_Metadata]:
        return listed(query, is_needed=True)

    return {
        "nomadVar": nomad_var,
        "nomadVarExists": exists,
        "nomadVarList": listed,
        "nomadVarListSafe": listed_safely,
    }
