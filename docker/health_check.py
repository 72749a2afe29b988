"""Exits with 0 if the server in this container is serving."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection

# Beside a service named lookalike-http the variable holds a URL, which the server passes over too.
port = int(text) if (text := os.environ["LOOKALIKE_HTTP_PORT"]).isdigit() else 8080
if os.environ.get("LOOKALIKE_TLS_CERT"):
    # The certificate is for the public name, and nothing secret is sent.
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    connection = HTTPSConnection("127.0.0.1", port, timeout=8, context=tls)
else:
    connection = HTTPConnection("127.0.0.1", port, timeout=8)
connection.request("GET", "/healthz")
sys.exit(connection.getresponse().status != 200)
