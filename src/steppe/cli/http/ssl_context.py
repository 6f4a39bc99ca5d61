"""The TLS flags as an SSL context."""

import ssl
from pathlib import Path

from steppe.cli.http.client import Tls
from steppe.model.errors import Invalid


def build_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if tls.tls_skip_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    try:
        if tls.ca_cert:
            context.load_verify_locations(tls.ca_cert)
        elif tls.ca_path:
            for file in filter(Path.is_file, Path(tls.ca_path).iterdir()):
                context.load_verify_locations(file)
        else:
            context.load_default_certs()
        if tls.client_cert:
            context.load_cert_chain(tls.client_cert, tls.client_key)
    except OSError as error:
        files = filter(None, (tls.ca_cert or tls.ca_path, tls.client_cert, tls.client_key))
        raise Invalid(f"cannot load the TLS files ({', '.join(files)}): {error}") from None
    return context
