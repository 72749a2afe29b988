from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from lookalike import Client
from lookalike_server.serving import running
from lookalike_server.settings import Settings
from tests.support.making import refused


def serving_with(key, folder):
    """The key comes first in the one file, as some tools write it."""
    name, now = x509.Name.from_rfc4514_string("CN=test"), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    certificate = builder.sign(key, None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256())
    pem, file = serialization.Encoding.PEM, folder / "both.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(secret + certificate.public_bytes(pem))
    return running(Settings(data=folder / "data", port=0, http_port=0, tls_cert=file, tls_key=file), private=False)


@pytest.mark.parametrize("curve", [ec.SECP256R1, ec.SECP384R1, None])
def test_a_certificate_that_is_accepted_works(tmp_path, curve):
    key = ec.generate_private_key(curve()) if curve else rsa.generate_private_key(65537, 2048)
    with serving_with(key, tmp_path) as addresses, Client(addresses.grpc, tls=tmp_path / "both.pem") as client:
        assert client.collections() == []


@pytest.mark.parametrize(("kind", "curve"), [("Ed25519", None), ("P-521", ec.SECP521R1), ("secp256k1", ec.SECP256K1)])
def test_a_certificate_that_grpc_cannot_use_is_refused(tmp_path, kind, curve):
    key = ec.generate_private_key(curve()) if curve else ed25519.Ed25519PrivateKey.generate()
    with refused("INVALID_ARGUMENT", f"is {kind}, .*RSA"), serving_with(key, tmp_path):
        pass
