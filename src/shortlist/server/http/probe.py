"""A container's health check: `python -m shortlist.server.http.probe` exits 0 if it is ready.

It finds the server by the environment variables that `shortlist serve` reads.
"""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

_SECONDS = 4
_OWN_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def _connection() -> HTTPConnection:
    host = os.environ.get("SHORTLIST_HOST", "127.0.0.1")
    host, port = _OWN_ADDRESS.get(host, host), int(os.environ.get("SHORTLIST_HTTP_PORT", 8000))
    certificate = os.environ.get("SHORTLIST_TLS_CERT")
    if not certificate:
        return HTTPConnection(host, port, timeout=_SECONDS)
    # The certificate is for the service's name, and nothing secret is sent to it from here.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if os.environ.get("SHORTLIST_TLS_CLIENT_CA"):
        context.load_cert_chain(
            os.environ.get("SHORTLIST_PROBE_CERT", certificate),
            os.environ.get("SHORTLIST_PROBE_KEY", os.environ.get("SHORTLIST_TLS_KEY")),
        )
    return HTTPSConnection(host, port, timeout=_SECONDS, context=context)


def _main() -> None:
    try:
        connection = _connection()
        connection.request("GET", "/v2/health/ready")
        status = connection.getresponse().status
    except (OSError, HTTPException) as error:
        sys.exit(f"not ready: {error}")
    if status != 200:
        sys.exit(f"not ready: status {status}")


if __name__ == "__main__":
    _main()
