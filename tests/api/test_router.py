import pytest

from steppe.api.errors import WrongMethod
from steppe.api.router import PLACEHOLDER, Router
from steppe.api.table import ROUTES, UNSUPPORTED_ROUTES
from steppe.model.errors import NotFound

EVERY_ROUTE = [*ROUTES, *UNSUPPORTED_ROUTES]
ROUTER = Router(EVERY_ROUTE)


def test_no_route_hides_another():
    for route in EVERY_ROUTE:
        assert (
            ROUTER.resolve(route.method, "/v1/" + PLACEHOLDER.sub("x", route.pattern))[0] is route
        )


@pytest.mark.parametrize(
    ("path", "pattern", "values"),
    [
        ("job/a/summary", "job/{job*}/summary", {"job": "a"}),
        ("job/a%2Fsummary", "job/{job*}", {"job": "a/summary"}),
        ("job/summary", "job/{job*}", {"job": "summary"}),
        ("job/a/dispatch-1/allocations", "job/{job*}/allocations", {"job": "a/dispatch-1"}),
        ("job/caf%C3%A9/", "job/{job*}", {"job": "café"}),
        ("node/pool/allocations", "node/pool/{name}", {"name": "allocations"}),
        ("node/pools", "node/pools", {}),
    ],
)
def test_a_path_finds_its_route(path, pattern, values):
    route, found = ROUTER.resolve("GET", f"/v1/{path}")
    assert (route.pattern, found) == (pattern, values)


def test_post_is_put_and_other_methods_are_refused():
    assert ROUTER.resolve("POST", "/v1/jobs") == ROUTER.resolve("PUT", "/v1/jobs")
    with pytest.raises(WrongMethod, match="use GET, POST, PUT"):
        ROUTER.resolve("DELETE", "/v1/jobs")
    with pytest.raises(NotFound):
        ROUTER.resolve("GET", "/v1/nosuch")
