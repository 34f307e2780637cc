"""TLS, SASL and access control, against one broker with several listeners."""

import base64
import json
import logging
import time
from types import SimpleNamespace

import pytest
import trustme
from confluent_kafka import admin
from cryptography.hazmat.primitives import serialization as pem

from pystreams import Consumer, KafkaStreams, Producer, StreamsBuilder, create_topics
from pystreams.errors import AccessError, ConfigError, UnavailableError
from pystreams.security import Security
from pystreams.transport.kafka import apis
from tests.cluster.topologies import count
from tests.helpers import wait_until
from tests.servers.kafka import KafkaCluster
from tests.transport.helpers import (
    App,
    append_records,
    build_accumulator,
    build_values,
    create_topic,
    join_group,
    read_values,
)

PASSWORD = "correct horse"
MODULES = "org.apache.kafka.common.security"
PASSWORD_MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("certificates")
    ours, theirs = trustme.CA(), trustme.CA()
    blobs = {
        "ca": ours.cert_pem,
        "other_ca": theirs.cert_pem,
        "client": ours.issue_cert("alice.example").private_key_and_cert_chain_pem,
        "untrusted": theirs.issue_cert("alice.example").private_key_and_cert_chain_pem,
    }
    for name, blob in blobs.items():
        blob.write_to_path(directory / name)
    (directory / "broker").write_bytes(keystore(ours.issue_cert("127.0.0.1")))
    return SimpleNamespace(**{path.name: path for path in directory.iterdir()})


def keystore(leaf):
    """Java reads PEM keys only in PKCS #8."""
    key = pem.load_pem_private_key(leaf.private_key_pem.bytes(), None)
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    return private + leaf.cert_chain_pems[0].bytes()


@pytest.fixture(scope="module")
def broker(java, files, tmp_path_factory):
    scram = f"{MODULES}.scram.ScramLoginModule required;"
    logins = {
        "plain": f'{MODULES}.plain.PlainLoginModule required user_alice="{PASSWORD}" '
        f'user_guest="{PASSWORD}" user_app="{PASSWORD}";',
        "scram-sha-256": scram,
        "scram-sha-512": scram,
        "oauthbearer": f"{MODULES}.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="broker";',
    }
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": files.broker,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": files.ca,
        "ssl.principal.mapping.rules": "RULE:^.*$/alice/",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(logins).upper(),
        **{f"listener.name.login.{name}.sasl.jaas.config": line for name, line in logins.items()},
        "listener.name.login.oauthbearer.connections.max.reauth.ms": 1000,
        "listener.name.clear.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.clear.plain.sasl.jaas.config": logins["plain"],
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:alice",
    }
    listeners = {"TLS": "SSL", "MUTUAL": "SSL", "LOGIN": "SASL_SSL", "CLEAR": "SASL_PLAINTEXT"}
    directory = tmp_path_factory.mktemp("secure")
    with KafkaCluster(directory, properties=properties, listeners=listeners) as cluster:
        add_scram_user(cluster.bootstrap_servers)
        yield cluster


def add_scram_user(servers):
    client = admin.AdminClient({"bootstrap.servers": servers})
    for mechanism in (admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512):
        kind = admin.ScramCredentialInfo(mechanism, 4096)
        change = admin.UserScramCredentialUpsertion("alice", kind, PASSWORD.encode())
        client.alter_user_scram_credentials([change])["alice"].result(30)

    def has_credentials():
        user = client.describe_user_scram_credentials(["alice"])["alice"]
        return user.exception(30) is None and len(user.result().scram_credential_infos) == 2

    wait_until(has_credentials)


@pytest.fixture
def connect(connect_to, broker, files):
    def connect(listener, host="127.0.0.1", **security):
        trust = {"ca_file": files.ca} if security.get("tls", True) else {}
        address = broker.address(1, listener).replace("127.0.0.1", host)
        # With these, a retried error would time the test out.
        long_timeouts = {"connect_timeout": 600, "outage_timeout": 600}
        return connect_to(address, security=Security(**trust | security), **long_timeouts)

    return connect


def token(lifetime=600):
    now = int(time.time())
    parts = [{"alg": "none"}, {"sub": "alice", "iat": now - 1000, "exp": now + lifetime}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts]
    return b".".join([*encoded, b""]).decode()


def assert_works(transport, name):
    (partition,) = create_topic(transport, name)
    app, values = App(transport, name, partition), build_values(100, 20_000)
    app.send(*values)
    app.commit()
    assert read_values(transport, partition) == values


def get_access_error(transport):
    with pytest.raises(AccessError) as caught:
        transport.run(transport.describe_topics())
    return str(caught.value)


def test_tls(connect, unique):
    assert_works(connect("TLS"), unique)


def test_mutual_tls(connect, files, unique):
    assert_works(connect("MUTUAL", cert_file=files.client), unique)


@pytest.mark.parametrize("mechanism", PASSWORD_MECHANISMS)
def test_a_password_works_and_is_never_logged(connect, unique, mechanism, caplog):
    caplog.set_level(logging.DEBUG)
    assert_works(connect("LOGIN", mechanism=mechanism, username="alice", password=PASSWORD), unique)
    assert PASSWORD not in caplog.text


def test_a_password_without_tls(connect, unique):
    login = {"mechanism": "PLAIN", "username": "alice", "password": PASSWORD}
    assert_works(connect("CLEAR", tls=False, **login), unique)


def test_tokens_are_renewed_before_the_session_ends(connect, unique):
    issued = []
    transport = connect("LOGIN", mechanism="OAUTHBEARER", token=lambda: issued.append(1) or token())
    assert_works(transport, unique)
    before = len(issued)
    time.sleep(1.1)
    assert unique in transport.run(transport.describe_topics())
    assert len(issued) > before


def test_extensions_are_sent_with_the_token(connect, monkeypatch):
    payloads, build_request = [], apis.SASL_AUTHENTICATE
    monkeypatch.setattr(
        apis,
        "SASL_AUTHENTICATE",
        lambda payload: payloads.append(payload) or build_request(payload=payload),
    )
    extensions = {"logicalCluster": "lkc-1", "identityPoolId": "pool-2"}
    transport = connect("LOGIN", mechanism="OAUTHBEARER", token=token, extensions=extensions)
    assert transport.run(transport.get_cluster_id())
    assert payloads[0].endswith(b"\x01logicalCluster=lkc-1\x01identityPoolId=pool-2\x01\x01")


def test_a_token_function_that_fails_is_called_again(connect):
    failures = [OSError("the identity provider is down")]

    def flaky():
        if failures:
            raise failures.pop()
        return token()

    transport = connect("LOGIN", mechanism="OAUTHBEARER", token=flaky)
    assert transport.run(transport.get_cluster_id())


@pytest.mark.parametrize("mechanism", PASSWORD_MECHANISMS)
def test_a_wrong_password_is_reported(connect, mechanism):
    message = get_access_error(
        connect("LOGIN", mechanism=mechanism, username="alice", password="battery")
    )
    assert "rejected the username 'alice' or its password" in message
    assert "battery" not in message


def test_an_expired_token_is_reported(connect):
    expired = token(lifetime=-500)
    message = get_access_error(connect("LOGIN", mechanism="OAUTHBEARER", token=lambda: expired))
    assert "rejected the token" in message
    assert expired not in message


def test_a_mechanism_that_the_port_does_not_offer(connect):
    login = {"mechanism": "SCRAM-SHA-256", "username": "alice", "password": PASSWORD}
    assert "only PLAIN" in get_access_error(connect("CLEAR", tls=False, **login))
    assert "does not use SASL" in get_access_error(connect("TLS", **login))


def test_an_untrusted_broker_is_refused(connect, files):
    assert "not trusted" in get_access_error(connect("TLS", ca_file=files.other_ca))
    assert "not trusted" in get_access_error(connect("TLS", ca_file=None))


def test_the_host_name_is_checked_unless_switched_off(connect):
    assert "mismatch" in get_access_error(connect("TLS", host="localhost"))
    transport = connect("TLS", host="localhost", check_hostname=False)
    assert transport.run(transport.get_cluster_id())


def test_a_missing_or_untrusted_client_certificate_is_reported(connect, files):
    assert "client certificate" in get_access_error(connect("MUTUAL"))
    assert "client certificate" in get_access_error(connect("MUTUAL", cert_file=files.untrusted))


@pytest.mark.parametrize("listener", ["TLS", "CLEAR"])
def test_no_security_on_a_secured_port_points_at_the_setting(connect_to, broker, listener):
    transport = connect_to(broker.address(1, listener), connect_timeout=0.5)
    with pytest.raises(UnavailableError, match="security"):
        transport.run(transport.describe_topics())


def test_a_user_without_acls_is_told_what_is_missing(connect, unique):
    (partition,) = create_topic(connect("TLS"), unique)
    guest = connect("LOGIN", mechanism="PLAIN", username="guest", password=PASSWORD)
    assert guest.run(guest.describe_topic_configs([unique])) == {unique: {}}
    with pytest.raises(AccessError, match=unique):
        wait_until(guest.open_reader(partition, 0).poll)
    with pytest.raises(AccessError, match=f"alter the configs of topic '{unique}'"):
        guest.run(guest.alter_topic_configs({unique: {"cleanup.policy": "compact"}}))
    with pytest.raises(AccessError, match="the group"):
        join_group(guest, unique)
    with pytest.raises(AccessError, match="the transactional id"):
        guest.run(guest.create_producer(unique))
    with pytest.raises(AccessError):
        append_records(guest, partition, [b"a"])


def test_the_documented_acls_are_enough(broker, connect):
    kinds, patterns = admin.ResourceType, admin.ResourcePatternType
    acls = [
        (kinds.TOPIC, "input", patterns.LITERAL, "READ DESCRIBE_CONFIGS"),
        (kinds.TOPIC, "output", patterns.LITERAL, "WRITE DESCRIBE_CONFIGS"),
        (kinds.TOPIC, "app", patterns.PREFIXED, "CREATE READ WRITE DELETE DESCRIBE_CONFIGS"),
        (kinds.GROUP, "app", patterns.LITERAL, "READ"),
        (kinds.TRANSACTIONAL_ID, "app", patterns.PREFIXED, "WRITE"),
    ]
    allow = admin.AclPermissionType.ALLOW
    bindings = [
        admin.AclBinding(*resource, "User:app", "*", admin.AclOperation[operation], allow)
        for *resource, operations in acls
        for operation in operations.split()
    ]
    client = admin.AdminClient({"bootstrap.servers": broker.bootstrap_servers})
    for granted in client.create_acls(bindings).values():
        granted.result(30)
    owner = connect("TLS")
    (source,), (sink,) = create_topic(owner, "input"), create_topic(owner, "output")

    transport = connect("LOGIN", mechanism="PLAIN", username="app", password=PASSWORD)
    (internal,) = create_topic(transport, "app-repartition")
    configs = transport.run(transport.describe_topic_configs(["input", "output", internal.topic]))
    assert all(configs.values())
    app = App(transport, "app", source)
    transport.run(
        app.producer.send(*(build_accumulator(transport, p, [b"a"]) for p in (sink, internal)))
    )
    app.commit()
    assert (app.get_committed_offset(), read_values(transport, internal)) == (1, [b"a"])
    transport.run(transport.delete_records({internal: 1}))
    assert transport.run(transport.list_group_members("app")) == [app.generation.member_id]


@pytest.mark.parametrize("denied", ["in", "out"])
def test_an_app_reports_a_missing_acl_as_an_access_error(
    broker, connect, files, unique, tmp_path, denied
):
    for suffix in ("in", "out"):
        create_topic(connect("TLS"), f"{unique}.{suffix}")
    allowed = f"{unique}.{'out' if denied == 'in' else 'in'}"
    resource = (admin.ResourceType.TOPIC, allowed, admin.ResourcePatternType.LITERAL)
    acl = ("User:guest", "*", admin.AclOperation.ALL, admin.AclPermissionType.ALLOW)
    client = admin.AdminClient({"bootstrap.servers": broker.bootstrap_servers})
    (created,) = client.create_acls([admin.AclBinding(*resource, *acl)]).values()
    created.result(30)
    login = {"mechanism": "PLAIN", "username": "guest", "password": PASSWORD}
    guest = connect("LOGIN", **login)
    wait_until(lambda: allowed in guest.run(guest.describe_topics()))
    builder = StreamsBuilder()
    count(builder, unique)
    settings = {"security": Security(ca_file=files.ca, **login), "state_dir": tmp_path}
    servers = broker.address(1, "LOGIN")
    app = KafkaStreams(
        builder.build(), application_id=unique, bootstrap_servers=servers, **settings
    )
    with pytest.raises(AccessError, match=f"{unique}.{denied}"):
        app.run()


def test_secrets_stay_out_of_the_repr():
    security = Security(
        cert_file="me.pem",
        key_password="s3cret",
        mechanism="PLAIN",
        username="me",
        password="s3cret",
    )
    assert "s3cret" not in repr(security)


@pytest.mark.parametrize(
    "settings",
    [
        {"mechanism": "GSSAPI"},
        {"mechanism": "PLAIN", "username": "me"},
        {"username": "me", "password": "mine"},
        {"mechanism": "OAUTHBEARER"},
        {"mechanism": "OAUTHBEARER", "token": "text"},
        {"token": token},
        {"tls": False, "ca_file": "ca.pem"},
        {"key_file": "key.pem"},
        {"extensions": {"logicalCluster": "one"}},
        {"mechanism": "OAUTHBEARER", "token": token, "extensions": {"auth": "other"}},
        {"mechanism": "OAUTHBEARER", "token": token, "extensions": {"pool id": "one"}},
        {"mechanism": "OAUTHBEARER", "token": token, "extensions": {"pool": "one\x01auth=x"}},
    ],
)
def test_settings_that_would_be_ignored_are_refused(settings):
    with pytest.raises(ConfigError):
        Security(**settings)


@pytest.mark.parametrize("setting", ["ca_file", "cert_file"])
def test_an_unreadable_file_is_named(tmp_path, setting):
    with pytest.raises(ConfigError, match=f"{setting} .*absent.pem"):
        Security(**{setting: tmp_path / "absent.pem"}).ssl_context()


async def test_an_app_and_its_clients_log_in(broker, files, unique, tmp_path):
    servers, topics = broker.address(1, "LOGIN"), [f"{unique}.in", f"{unique}.out"]
    security = Security(ca_file=files.ca, mechanism="PLAIN", username="alice", password=PASSWORD)
    await create_topics(servers, dict.fromkeys(topics, 1), security=security)
    async with Producer(servers, security=security) as producer:
        await producer.send(topics[0], key="key", value=1)
    builder = StreamsBuilder()
    count(builder, unique)
    settings = {"security": security, "compression": "zstd", "state_dir": tmp_path}
    app = KafkaStreams(
        builder.build(), application_id=unique, bootstrap_servers=servers, **settings
    )
    async with app, Consumer(servers, topics[1], security=security) as consumer:
        record = await anext(aiter(consumer))
    assert (record.key, record.value) == ("key", 1)
