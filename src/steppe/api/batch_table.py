"""The routes for the batch queue, workflows and the history of runs."""

from steppe.api.access.guards import namespace
from steppe.api.router import Route
from steppe.api.routes import batch, job_logs

_READ_JOB, _READ_LOGS = namespace("read-job"), namespace("read-logs")

BATCH_ROUTES = (
    Route("GET", "queue", batch.queue, _READ_JOB),
    Route("GET", "job/{job*}/steps", batch.steps, _READ_JOB),
    Route("GET", "job/{job*}/runs", batch.runs, _READ_JOB),
    Route("PUT", "job/{job*}/rerun", batch.rerun, namespace("register-job")),
    Route("GET", "job/{job*}/log-sources", batch.log_sources, _READ_LOGS),
    Route("GET", "job/{job*}/log-stream", batch.log, _READ_LOGS),
    Route("GET", "job/{job*}/log-frames", job_logs.follow, _READ_LOGS),
)
