"""TLS and SASL, against a broker that accepts nothing else from its clients."""

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from hardwon.ops.local_broker import free_port, local_broker
from tests.kafka.conftest import require_java
from tests.support.fleets import fleet

_LOGIN = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_agent="right";'


def write_identity(authority, path):
    """Kafka reads keys only as PKCS #8."""
    issued = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(key + issued.cert_chain_pems[0].bytes())


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """The settings of a client, for each of the broker's two listeners."""
    require_java("a broker with TLS needs Java and Maven")
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    write_identity(authority, folder / "broker.pem")
    write_identity(authority, folder / "client.pem")
    inner, sasl, mutual, controller = (free_port() for _ in range(4))
    ports = {"PLAINTEXT": inner, "SASL_SSL": sasl, "SSL": mutual, "CONTROLLER": controller}
    overrides = {
        "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items()),
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,"
        "CONTROLLER:PLAINTEXT",
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": _LOGIN,
        "ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": "ca.pem",
    }
    trust, identity = {"SSL_CA_FILE": folder / "ca.pem"}, folder / "client.pem"
    clients = {
        "SASL_SSL": {"SASL_USERNAME": "agent", "SASL_PASSWORD": "right"},
        "SSL": {"SSL_CERT_FILE": identity, "SSL_KEY_FILE": identity},
    }
    with local_broker(folder, inner, overrides):
        yield {
            name: own | trust | {"SECURITY_PROTOCOL": name, "BOOTSTRAP": f"127.0.0.1:{ports[name]}"}
            for name, own in clients.items()
        }


def use(settings, monkeypatch):
    for name, value in settings.items():
        monkeypatch.setenv(f"HARDWON_KAFKA_{name}", str(value))


@pytest.mark.parametrize("protocol", ["SASL_SSL", pytest.param("SSL", marks=pytest.mark.long)])
def test_both_client_libraries_connect(
    secured, protocol, monkeypatch, hardwon, jsonl, start_worker
):
    use(secured[protocol], monkeypatch)
    hardwon("publish", jsonl(fleet(20) * 2))
    summary = start_worker("--drain", "--role", "intake", "--role", "window").finish()
    assert (summary["read"], summary["duplicates"]) == (40, 20)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [({"SASL_PASSWORD": "hunter2"}, "authentication"), ({"SSL_CA_FILE": ""}, "certificate")],
)
def test_a_refusal_names_its_cause(secured, wrong, cause, monkeypatch, hardwon, jsonl):
    use(secured["SASL_SSL"] | wrong | {"TIMEOUT_SECONDS": 3}, monkeypatch)
    (line,) = hardwon("publish", jsonl(fleet(1)), status=1).err.splitlines()
    assert cause in line.lower()
    assert "hunter2" not in line
