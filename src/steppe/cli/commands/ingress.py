"""The `ingress` commands."""

from steppe.cli.flags import api_command, output_flags
from steppe.cli.http.client import ApiClient, Document
from steppe.cli.show.output import Printer, echo, section, short_id, table
from steppe.cli.show.units import timestamp

# The API's name for it would be taken for the cluster's CA, which signs only agents' certificates.
_ISSUERS = {"cluster": "the ingress's own CA"}


@api_command()
@output_flags
def status(client: ApiClient, printer: Printer) -> None:
    found = client.get("/ingress/status")
    if printer.emit(found):
        return
    proxies, routes = found["Proxies"], found["Routes"]
    rows = (
        [*(e[key] for key in ("NodeName", "Address", "HTTPPort", "HTTPSPort")), _state(e)]
        for e in proxies
    )
    echo(table("Node|Address|HTTP|HTTPS|State", rows) if proxies else "No node has ingress enabled")
    instances = [
        [_name(route), short_id(e["AllocID"], printer.verbose), e["Address"], e["Port"], _role(e)]
        for route in routes
        for e in route["Backends"]
    ]
    certificates = [
        [
            e["Host"],
            _ISSUERS.get(e["Issuer"], e["Issuer"]),
            *map(timestamp, (e["ExpiresAt"], e["NextAttemptAt"])),
            e["Problem"],
        ]
        for e in found["Certificates"]
    ]
    for title, header, shown in (
        ("Routes", "Route|Job|Service|Healthy|Requests|Errors", [_row(e, proxies) for e in routes]),
        ("Instances", "Route|Alloc ID|Address|Port|Role", instances),
        ("Certificates", "Host|Issuer|Expires|Next Renewal|Problem", certificates),
    ):
        if shown:
            section(title, table(header, shown))


@api_command()
def authority(client: ApiClient) -> None:
    echo(client.get("/ingress/ca")["Certificate"].strip())


def url_of(route: Document, proxy: Document) -> str:
    scheme, port = ("https", proxy["HTTPSPort"]) if route["HTTPS"] else ("http", proxy["HTTPPort"])
    is_default = (scheme, port) in (("https", 443), ("http", 80))
    return f"{scheme}://{route['Host']}{'' if is_default else f':{port}'}{route['Path']}"


def _name(route: Document) -> str:
    return f"{'https' if route['HTTPS'] else 'http'}://{route['Host']}{route['Path']}"


def _row(route: Document, proxies: list[Document]) -> list[object]:
    every = (each for proxy in proxies for each in proxy["Traffic"])
    own = [e for e in every if (e["Host"], e["Path"]) == (route["Host"], route["Path"])]
    counts = (sum(each[name] for each in own) for name in ("Requests", "Errors"))
    healthy = f"{len(route['Backends'])} of {route['Instances']}"
    return [_name(route), route["JobID"], route["Service"], healthy, *counts]


def _state(proxy: Document) -> str:
    return str(proxy["Problem"] or f"serving, with Envoy {proxy['EnvoyVersion']}")


def _role(backend: Document) -> str:
    return ("canary" if backend["Canary"] else "stable") + ", in mesh" * bool(
        backend["MeshService"]
    )
