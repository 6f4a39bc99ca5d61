"""A certificate authority for tests of TLS."""

import contextlib
import json

from steppe.cli.main import run
from steppe.protocol.certificates import Certificates, TlsSettings
from steppe.protocol.transport import Transport


class Authority:
    def __init__(self, directory):
        self.directory, self.ca = directory, directory / "nomad-agent-ca.pem"
        with contextlib.chdir(directory):
            assert run(["tls", "ca", "create"]) == 0
            for role in ("-server", "-client", "-cli", "-server -region=mars"):
                assert run(["tls", "cert", "create", *role.split()]) == 0

    def pair(self, role, region="global"):
        stem = self.directory / f"{region}-{role}-nomad"
        return f"{stem}.pem", f"{stem}-key.pem"

    def settings(self, role, region="global", **given):
        cert, key = self.pair(role, region)
        files = {"ca_file": str(self.ca), "cert_file": cert, "key_file": key}
        return {"rpc": True, "verify_server_hostname": True} | files | given

    def block(self, role, **given):
        lines = (f"{k} = {json.dumps(v)}" for k, v in self.settings(role, **given).items())
        return "\n".join(["tls {", *lines, "}"])

    def transport(self, role, region="global", **given):
        settings = TlsSettings(**self.settings(role, region, **given))
        return Transport(Certificates(settings, "global"))
