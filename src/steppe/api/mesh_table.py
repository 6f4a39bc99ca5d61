"""The routes of Steppe's own service mesh, and their guards."""

from steppe.api.access.guards import cluster, namespace
from steppe.api.router import Route
from steppe.api.routes import intentions, mesh

_PAIR = "intention/{source}/{destination}"

MESH_ROUTES = (
    Route("GET", "intentions", intentions.list_all, intentions.may_list),
    Route("GET", _PAIR, intentions.read, intentions.may_read),
    Route("PUT", _PAIR, intentions.put, intentions.may_write),
    Route("DELETE", _PAIR, intentions.delete, intentions.may_write),
    Route("GET", f"{_PAIR}/check", intentions.check, intentions.may_read),
    #
    Route("GET", "mesh/status", mesh.status, namespace("read-job")),
    Route("GET", "mesh/graph", mesh.graph, namespace("read-job")),
    Route("GET", "mesh/ca/roots", mesh.list_roots, cluster("operator", "read")),
    Route("PUT", "mesh/ca/rotate", mesh.rotate, cluster("operator", "write")),
)
