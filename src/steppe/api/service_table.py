"""The routes for the ingress, rebalancing, redeploying, and summaries of services."""

from steppe.api.access.guards import namespace
from steppe.api.router import Route
from steppe.api.routes import ingress, moves, summaries

_READ_JOB, _REGISTER_JOB = namespace("read-job"), namespace("register-job")

SERVICE_ROUTES = (
    Route("GET", "ingress/status", ingress.status, _READ_JOB),
    Route("GET", "ingress/ca", ingress.authority, _READ_JOB),
    Route("GET", "job/{job*}/rebalance", moves.plan_rebalance, _READ_JOB),
    Route("PUT", "job/{job*}/rebalance", moves.rebalance, _REGISTER_JOB),
    Route("PUT", "job/{job*}/redeploy", moves.redeploy, _REGISTER_JOB),
    Route("GET", "services/summary", summaries.of_services, namespace("read-services")),
)
