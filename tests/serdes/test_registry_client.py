import base64
import logging
import ssl
import subprocess
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from pystreams import serdes
from pystreams.errors import AccessError, ConfigError, UnavailableError
from pystreams.serdes.registry import http
from tests.serdes.mock_registry import MockRegistry
from tests.serdes.samples import avro, codec
from tests.servers import find_free_ports

BRIEF = timedelta(seconds=0.3)
SECRET = "s3/cr@t"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(http, "_INITIAL_BACKOFF_SECONDS", 0.001)


def write(registry, **options):
    return avro("int", registry=registry, **options).serialize(1, "t")


def test_nothing_is_requested_until_a_record_needs_it_and_then_only_once(mock):
    serde = avro("int", registry=mock.url)
    codecs = [codec(serde, target) for target in ("topic", "store", "repartition")]
    assert mock.requests == []
    assert [codecs[0].decode(codecs[0].encode(n)) for n in range(3)] == [0, 1, 2]
    assert avro(registry=serde.registry).deserialize(serde.serialize(1, "t"), "t") == 1
    assert [request[:2] for request in mock.requests] == [
        ("POST", "/subjects/t-value"),
        ("GET", "/subjects/t-value/versions"),
        ("GET", "/subjects/t-value/versions/latest"),
        ("POST", "/subjects/t-value/versions"),
        ("GET", "/schemas/ids/1?subject=t-value"),
    ]
    assert mock.requests[0][2]["Content-Type"] == "application/vnd.schemaregistry.v1+json"


def test_threads_share_a_serde(mock):
    serde = avro("int", registry=mock.url)
    with ThreadPoolExecutor(4) as pool:
        read = pool.map(
            lambda n: serde.deserialize(serde.serialize(n, f"t{n % 3}"), "t"), range(50)
        )
    assert list(read) == list(range(50))


@pytest.mark.parametrize("failure", [408, 429, 500, 502, 503, 504, "drop"])
def test_transient_failure_is_retried(mock, failure):
    mock.script = [failure] * 3
    assert write(mock.url) == b"\0\0\0\0\1\2"


@pytest.mark.parametrize("script", [[503] * 4, ["hang"], ["drip"]])
@pytest.mark.parametrize("target", ["topic", "store"])
def test_an_outage_is_not_a_bad_record_and_is_not_remembered(mock, script, target):
    encode, decode = (
        codec(avro("int", registry=serdes.RegistryClient(mock.url, timeout=BRIEF)), target)[index]
        for index in (0, 1)
    )
    for call, given, expected in ((encode, 1, b"\0\0\0\0\1\2"), (decode, b"\0\0\0\0\1\2", 1)):
        mock.script = list(script)
        with pytest.raises(UnavailableError, match="not answering"):
            call(given)
        assert call(given) == expected


def test_replicas_take_over(mock):
    (closed,) = find_free_ports(1)
    assert write(f"http://127.0.0.1:{closed}, {mock.url}")
    with MockRegistry() as stuck:
        stuck.script = ["hang"] * 9
        client = serdes.RegistryClient(f"{stuck.url},{mock.url}", timeout=BRIEF)
        with pytest.raises(UnavailableError):
            write(client)
        assert write(client)


def test_a_wrong_url_is_not_blamed_on_the_record(mock):
    with pytest.raises(ConfigError, match="check that the URL"):
        avro(registry=f"{mock.url}/wrong").deserialize(b"\0\0\0\0\1\2", "t")
    with pytest.raises(ConfigError, match="check that the URL"):
        write(f"{mock.url}/wrong", auto_register=False)


@pytest.mark.parametrize("subject", ["a/b?c#d e%", "..", "é"])
def test_a_subject_stays_one_segment(mock, subject):
    write(serdes.RegistryClient(mock.url, normalize=True), subject=lambda *_: subject)
    assert mock.registry.subjects() == [subject]
    assert mock.requests[-2][1].endswith("/versions?normalize=true")


@pytest.mark.parametrize(
    ("make", "header"),
    [
        (lambda url: serdes.RegistryClient(url, basic_auth=("me", SECRET)), "Basic"),
        (lambda url: serdes.RegistryClient(url.replace("//", "//me:s3%2Fcr%40t@")), "Basic"),
        (lambda url: serdes.RegistryClient(url, token=SECRET), "Bearer"),
        (lambda url: serdes.RegistryClient(url, token=lambda: SECRET), "Bearer"),
    ],
)
def test_credentials_are_sent_and_never_shown(mock, caplog, make, header):
    caplog.set_level(logging.DEBUG)
    basic = base64.b64encode(f"me:{SECRET}".encode()).decode()
    mock.authorization = "something else"
    client = make(mock.url)
    with pytest.raises(AccessError, match="HTTP 401") as refused:
        write(client)
    assert len(mock.requests) == 1
    mock.authorization = f"{header} {basic if header == 'Basic' else SECRET}"
    assert write(client)
    shown = f"{refused.value} {client!r} {caplog.text}"
    assert "s3" not in shown and basic not in shown


def test_malformed_credentials_are_not_quoted(mock):
    for make in (
        lambda: write(serdes.RegistryClient(mock.url, token=f"{SECRET}\n")),
        lambda: write(mock.url.replace("//", f"//me:{SECRET}@")),
    ):
        with pytest.raises(ConfigError) as refused:
            make()
        assert SECRET not in "".join(traceback.format_exception(refused.value))


@pytest.mark.parametrize(("lifetime", "tokens"), [(3600, 1), (1e-9, 5)])
def test_oauth_tokens_are_kept_until_they_are_about_to_expire(mock, lifetime, tokens):
    with MockRegistry() as issuer:
        issuer.token_lifetime = lifetime
        issuer.authorization = "Basic " + base64.b64encode(b"app:s3%2Fcr%40t").decode()
        token = serdes.OAuth(f"{issuer.url}/token", "app", SECRET, scope="registry")
        client = serdes.RegistryClient(mock.url, token=token, headers={"target-sr-cluster": "c"})
        avro(registry=client).deserialize(write(client), "t")
        assert issuer.requests[0][3] == b"grant_type=client_credentials&scope=registry"
        assert mock.requests[-1][2]["Authorization"] == f"Bearer token-{tokens}"
        assert mock.requests[-1][2]["target-sr-cluster"] == "c"
        with pytest.raises(AccessError):
            serdes.OAuth(f"{issuer.url}/token", "app", "wrong")()


def test_mutual_tls(tmp_path):
    pem = tmp_path / "both.pem"
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign "
        "-keyout key.pem -out both.pem"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    server.verify_mode = ssl.CERT_REQUIRED
    server.maximum_version = ssl.TLSVersion.TLSv1_2  # 1.3 refuses later, racing with the close
    server.load_cert_chain(pem, tmp_path / "key.pem")
    ours = ssl.create_default_context(cafile=pem)
    with MockRegistry(server) as mock:
        with pytest.raises(AccessError, match="certificate verify failed"):
            write(mock.url)
        with pytest.raises(AccessError, match="TLS"):
            write(serdes.RegistryClient(mock.url, ssl_context=ours))
        ours.load_cert_chain(pem, tmp_path / "key.pem")
        assert write(serdes.RegistryClient(mock.url, ssl_context=ours))


@pytest.mark.parametrize("is_key", [False, True])
def test_a_guid_in_a_header_names_the_schema_and_goes_no_further(mock, is_key):
    guid, name = uuid.uuid4(), "__key_schema_id" if is_key else "__value_schema_id"
    mock.guids[str(guid)] = mock.registry.register("s", serdes.Schema('"int"'))
    _, decode, absorb, *_ = codec(avro(registry=mock.url), is_key=is_key)
    headers = [(name, b"\0\0\0\0\x09"), ("trace", b"1"), (name, b"\1" + guid.bytes)]
    data, rest = absorb(b"\2", headers)
    assert (decode(data), rest, len(headers)) == (1, [("trace", b"1")], 3)
    assert decode(absorb(b"\4", [(name, b"\0\0\0\0\1")])[0]) == 2
    assert absorb(data, rest) == (data, rest)
