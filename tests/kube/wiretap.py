"""A TLS endpoint and an HTTP proxy on loopback that record how a client presents itself."""

import base64
import json
import select
import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lahar.sandbox.process import LOOPBACK

_HEADERS = ("authorization", "impersonate-")


def certificate(name, *hosts):
    """A self-signed certificate and its key, in PEM."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    names = [x509.IPAddress(ip_address(h)) if h[0].isdigit() else x509.DNSName(h) for h in hosts]
    builder = x509.CertificateBuilder(
        subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
    ).add_extension(x509.SubjectAlternativeName(names or [x509.DNSName(name)]), critical=False)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    return (
        builder.sign(key, hashes.SHA256()).public_bytes(pem).decode(),
        key.private_bytes(pem, form, serialization.NoEncryption()).decode(),
    )


def encoded(text):
    return base64.b64encode(text.encode()).decode()


class Wiretap:
    """Answers every request with `answer`, and adds what it was shown to `seen`."""

    def __init__(self, folder):
        self.seen = []
        self.answer = {"major": "1", "minor": "34", "gitVersion": "v1.34.0"}
        self.authority, key = certificate("server", LOOPBACK, "0.0.0.0", "api.test")
        self.client_certificate, self.client_key = certificate("carol")
        (folder / "server.pem").write_text(self.authority + key)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "server.pem")
        tls.load_verify_locations(cadata=self.client_certificate)
        tls.verify_mode = ssl.CERT_OPTIONAL
        tls.sni_callback = lambda connection, name, _: setattr(connection, "asked_for", name)
        self._servers = [ThreadingHTTPServer((LOOPBACK, 0), _Handler) for _ in range(2)]
        endpoint, proxy = self._servers
        endpoint.socket = tls.wrap_socket(endpoint.socket, server_side=True)
        self.port, self.proxy_port = endpoint.server_port, proxy.server_port
        for server in self._servers:
            server.tap = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        secure = isinstance(self.connection, ssl.SSLSocket)
        peer = secure and self.connection.getpeercert()
        headers = [
            (k.lower(), v) for k, v in self.headers.items() if k.lower().startswith(_HEADERS)
        ]
        self.server.tap.seen.append(
            {
                "path": self.path.partition("?")[0],
                "headers": sorted(headers),
                "certificate": peer["subject"][0][0][1] if peer else None,
                "server name": getattr(self.connection, "asked_for", None),
            }
        )
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.dumps(self.server.tap.answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def do_CONNECT(self):
        """Whatever host is asked for, the tunnel leads to our own endpoint."""
        self.server.tap.seen.append(
            {"tunnel": self.path, "as": self.headers["Proxy-Authorization"]}
        )
        with socket.create_connection((LOOPBACK, self.server.tap.port)) as upstream:
            self.send_response(200)
            self.end_headers()
            other = {self.connection: upstream, upstream: self.connection}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def log_message(self, *_):
        pass
