"""Envoy's command line for a standard proxy of the built-in mesh.

The node supplies it at each launch, so a change here reaches stored jobs and alters none of them.
"""

from steppe.model.proxies import BOOTSTRAP_FILE

ENVOY_ARGUMENTS = (
    *("-c", f"${{NOMAD_SECRETS_DIR}}/{BOOTSTRAP_FILE}"),
    *("-l", "${meta.connect.log_level}"),
    *("--concurrency", "${meta.connect.proxy_concurrency}"),
    "--disable-hot-restart",
)
