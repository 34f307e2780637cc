import random
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

from pystreams import KafkaStreams, Security, StreamsBuilder
from pystreams.cli import _root
from pystreams.config import Config
from pystreams.errors import ConfigError

SAMPLES = Path(__file__).parent / "properties"
LOGIN = Security(mechanism="PLAIN", username="KEY7", password="s3/cr+et=;#")
SASL = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n"
JAAS = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required "
SSL = "security.protocol=SSL\n"


@pytest.fixture
def load_config(tmp_path):
    def load_config(text, **settings):
        path = tmp_path / "client.properties"
        path.write_text(f"bootstrap.servers=SASL_SSL://host:1\n{text}")
        return Config.of(application_id="app", client_properties=path, **settings)

    return load_config


@pytest.mark.parametrize("name", ["java", "librdkafka"])
@pytest.mark.parametrize(("prefix", "newline"), [("", "\n"), ("\ufeff", " \r\n")])
def test_both_spellings_give_the_same_settings(tmp_path, name, prefix, newline):
    path = tmp_path / "client.properties"
    text = (SAMPLES / f"{name}.properties").read_text()
    path.write_bytes((prefix + text.replace("\n", newline)).encode())
    assert Config.of(application_id="app", client_properties=str(path)) == Config(
        application_id="app",
        bootstrap_servers="one.example.com:9092,two.example.com:9092",
        security=LOGIN,
        session_timeout=timedelta(seconds=45),
        client_id="shop",
    )


def test_explicit_settings_win_and_unapplied_names_are_logged(caplog):
    builder = StreamsBuilder()
    builder.stream("in").to("out")
    with caplog.at_level("INFO"):
        app = KafkaStreams(
            builder.build(),
            application_id="app",
            client_id="mine",
            client_properties=SAMPLES / "java.properties",
        )
    assert (app.config.client_id, app.config.security) == ("mine", LOGIN)
    assert "not applied: schema.registry.url, basic.auth.user.info" in caplog.text
    assert "ignored: client.dns.lookup, acks" in caplog.text
    assert "cr+et" not in caplog.text + repr(app.config)
    app.configure(client_properties={"client.id": "theirs", "client.rack": "a"})
    assert (app.config.client_id, app.config.client_rack) == ("theirs", "a")


def test_any_password_survives_either_spelling(load_config):
    generator = random.Random(0)
    for _ in range(200):
        password = "x" + "".join(generator.choices("a\\\"'=:;#! éun", k=8)).strip()
        quoted = password.replace("\\", "\\\\").replace('"', '\\"')
        java = f'{JAAS}username=u password="{quoted.replace("\\", "\\\\")}";'
        for text in (java, f"sasl.username = u\nsasl.password={password}"):
            assert load_config(SASL + text).security.password == password


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", None),
        (SSL + "ssl.ca.location=C:\\users\\ca.pem", Security(ca_file="C:\\users\\ca.pem")),
        (SSL + "ssl.endpoint.identification.algorithm=", Security(check_hostname=False)),
        (SSL + "ssl.enabled.protocols=TLSv1.2,TLSv1.3\nssl.ca.location=probe", Security()),
        (
            SSL + "ssl.truststore.type=PEM\nssl.truststore.location=ca\n"
            "ssl.keystore.type=PEM\nssl.keystore.location=me\nssl.key.password=p",
            Security(ca_file="ca", cert_file="me", key_password="p"),
        ),
        (
            "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\n"
            'sasl.jaas.config=x.ScramLoginModule required username="u" password="p";',
            Security(tls=False, mechanism="SCRAM-SHA-512", username="u", password="p"),
        ),
    ],
)
def test_security_properties_are_applied(load_config, text, expected):
    config = load_config(text)
    assert (config.bootstrap_servers, config.security) == ("host:1", expected)


@pytest.mark.parametrize(
    "text",
    [
        "sasl.oauthbearer.method=oidc\nsasl.oauthbearer.client.id=id\nsasl.oauthbearer.scope=s\n"
        "sasl.oauthbearer.client.secret=secret\nsasl.oauthbearer.extensions=logicalCluster=c1",
        "sasl.login.callback.handler.class=x.OAuthBearerLoginCallbackHandler\n"
        "sasl.jaas.config=x.OAuthBearerLoginModule required clientId='id' clientSecret='secret' "
        "scope='s' extension_logicalCluster='c1';",
    ],
)
def test_oauth_uses_the_client_credentials(load_config, monkeypatch, text):
    monkeypatch.setattr(
        "pystreams.serdes.registry.oauth.OAuth", lambda *args, scope: lambda: (*args, scope)
    )
    security = load_config(
        "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n"
        f"sasl.oauthbearer.token.endpoint.url=https://127.0.0.1/token\n{text}"
    ).security
    assert security.token() == ("https://127.0.0.1/token", "id", "secret", "s")
    assert security.extensions == {"logicalCluster": "c1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            SSL + "ssl.truststore.location=a.jks\nssl.truststore.password=Hunter2",
            "ssl.truststore.location, ssl.truststore.password .* Convert the store to PEM",
        ),
        (SSL + "enable.ssl.certificate.verification=false", "enable.ssl.certificate.verification"),
        (SSL + "ssl.enabled.protocols=TLSv1.3", "ssl.enabled.protocols"),
        (SSL + "ssl.cipher.suites=Hunter2", "ssl.cipher.suites"),
        ("sasl.password=Hunter2", "sasl.password with security.protocol=PLAINTEXT"),
        ("consumer.security.protocol=SSL", "consumer.security.protocol"),
        ("security_protocol=SSL", "security_protocol"),
        ("security.protocol=TLS", "security.protocol must be"),
        ("security.protocol=SASL_SSL", "GSSAPI"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=AWS_MSK_IAM", "AWS_MSK_IAM"),
        (SASL + JAAS + "username=u password='Hunter2' tokenauth=true;", "option tokenauth"),
        (SASL + JAAS + "username=u\npassword='Hunter2';", "must have the form"),
        (SASL + JAAS + "username='{{ KEY }}' password='Hunter2';", "username .* placeholder"),
        (SASL + "sasl.username=u\nsasl.password=abc\nHunter2==", "line 6: expected name=value"),
        (SASL + "sasl.password=Hunter2", "username and password go together"),
        (SASL + "sasl.password=Hunter2\nsasl.password=other", "already has another value"),
        (SASL + 'sasl.password="Hunter2"', "sasl.password is in quotes"),
        ("session.timeout.ms=45 s", "must be a number"),
    ],
)
def test_what_cannot_be_honoured_is_named_without_its_value(load_config, text, message):
    with pytest.raises(ConfigError, match=message) as caught:
        load_config(text)
    assert "hunter2" not in str(caught.value).lower()


def test_explicit_security_replaces_unsupported_properties(load_config):
    assert load_config(SSL + "ssl.truststore.location=a.jks", security=LOGIN).security == LOGIN


@pytest.mark.parametrize("source", ["missing.properties", "a=1\nsasl.password=Hunter2", 7, {}])
def test_an_unusable_source_is_refused(source):
    with pytest.raises(ConfigError, match="client_properties") as caught:
        Config.of(application_id="app", client_properties=source)
    assert "Hunter2" not in str(caught.value)


def test_an_empty_file_does_not_mean_a_plain_connection(tmp_path):
    (path := tmp_path / "client.properties").touch()
    with pytest.raises(ConfigError, match="has no properties"):
        Config.of(application_id="app", bootstrap_servers="host:1", client_properties=path)


def test_a_command_connects_with_a_file(kafka, tmp_path, monkeypatch):
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    path = tmp_path / "client.properties"
    path.write_text(f"bootstrap.servers={kafka}\nclient.id=shell\n")
    result = CliRunner().invoke(_root, ["topics", "list", "--client-properties", str(path)])
    assert result.exit_code == 0
    assert result.output.startswith("topic")
