"""Registry contexts and data contract rules."""

import json

import pytest

from pystreams import serdes
from pystreams.errors import ConfigError
from pystreams.serdes.registry.base import Rule
from tests.serdes.protos import Place
from tests.serdes.samples import avro, codec, record

AMOUNT_FIRST = record("Payment", amount="int", fee="int")
FEE_FIRST = record("Payment", fee="int", amount="int")
PAYMENT = b"\0\0\0\0\1\x0e\x02"  # 7, then 1
ENCRYPT = Rule("pii", "ENCRYPT", "WRITEREAD")


@pytest.fixture
def contexts(mock):
    """Id 1 is a different schema in the default context and in that of `payments-value`."""
    mock.registry.register("other-value", serdes.Schema(json.dumps(FEE_FIRST)))
    for subject in ("payments-value", ":.eu:payments-value"):
        mock.context_replies[subject, 1] = {"schema": json.dumps(AMOUNT_FIRST)}
    return mock


@pytest.mark.parametrize("schema", [None, AMOUNT_FIRST])
@pytest.mark.parametrize("subject", ["topic", lambda topic, *_: f":.eu:{topic}-value"])
def test_schema_id_is_resolved_in_the_context_of_the_subject(contexts, schema, subject):
    serde = avro(schema, registry=contexts.url, subject=subject)
    assert serde.deserialize(PAYMENT, "payments") == {"amount": 7, "fee": 1}
    assert serde.deserialize(PAYMENT, "other") == {"amount": 1, "fee": 7}


def test_state_does_not_reuse_an_id_of_another_context(contexts):
    serde = avro(registry=contexts.url)
    data = codec(serde, "store").encode(serde.deserialize(PAYMENT, "payments"))
    assert codec(avro(registry=contexts.url), "store").decode(data) == {"amount": 7, "fee": 1}


def test_references_are_resolved_in_the_context_of_their_schema(mock):
    for subject, schema in (("payment", FEE_FIRST), (":.eu:payment", AMOUNT_FIRST)):
        mock.registry.register(subject, serdes.Schema(json.dumps(schema)))
    mock.context_replies["t-value", 1] = {
        "subject": ":.eu:t-value",
        "schema": json.dumps(record(payment="Payment")),
        "references": [{"name": "Payment", "subject": "payment", "version": 1}],
    }
    value = avro(registry=mock.url).deserialize(PAYMENT, "t")
    assert value == {"payment": {"amount": 7, "fee": 1}}


def test_subject_function_that_needs_a_name_can_read(contexts):
    serde = avro(registry=contexts.url, subject=lambda topic, is_key, name: name.lower())
    assert serde.deserialize(PAYMENT, "other") == {"amount": 1, "fee": 7}


SERDE_CASES = {
    "avro": (lambda **options: serdes.Avro(record(ssn="string"), **options), {"ssn": "1"}),
    "json-schema": (lambda **options: serdes.JsonSchema({"type": "object"}, **options), {}),
    "protobuf": (lambda **options: serdes.Protobuf(Place, **options), Place(city="Oslo")),
}


def register_with_rule(mock, case, rule):
    """Return a record of the case, whose schema has `rule` in the mock."""
    make_serde, value = SERDE_CASES[case]
    scratch = serdes.InMemoryRegistry()
    data = make_serde(registry=scratch).serialize(value, "t")
    mock.registry.register("t-value", scratch.schema(1)._replace(rules=(rule,)))
    return data


@pytest.mark.parametrize("case", SERDE_CASES)
@pytest.mark.parametrize(
    "options", [{}, {"auto_register": False}, {"use_latest": True}, {"schema_id": 1}]
)
def test_schema_with_a_rule_is_rejected(mock, case, options):
    make_serde, value = SERDE_CASES[case]
    data = register_with_rule(mock, case, ENCRYPT)
    serde = make_serde(registry=mock.url, **options)
    with pytest.raises(ConfigError, match=r"cannot write .* ENCRYPT rule 'pii'"):
        serde.serialize(value, "t")
    with pytest.raises(ConfigError, match=r"cannot read .* ENCRYPT rule 'pii'"):
        serde.deserialize(data, "t")


def test_no_version_is_added_to_a_subject_with_rules(mock):
    register_with_rule(mock, "avro", ENCRYPT)
    serde = avro(record(ssn="string", age=("int", 0)), registry=mock.url)
    with pytest.raises(ConfigError, match="ENCRYPT"):
        serde.serialize({"ssn": "1"}, "t")
    assert mock.registry.version("t-value").version == 1


def test_default_rules_that_registration_adds_are_rejected(mock):
    rule_set = {"encodingRules": [{"name": "all", "type": "ENCRYPT_PAYLOAD", "mode": "WRITEREAD"}]}
    mock.context_replies["t-value", 1] = {"schema": '"int"', "ruleSet": rule_set}
    with pytest.raises(ConfigError, match="ENCRYPT_PAYLOAD"):
        avro("int", registry=mock.url).serialize(1, "t")


def test_disabled_rule_is_ignored(mock):
    rule_set = {"domainRules": [{**ENCRYPT._asdict(), "disabled": True}]}
    mock.context_replies["t-value", 1] = {"schema": '"int"', "ruleSet": rule_set}
    assert avro("int", registry=mock.url).serialize(1, "t") == b"\0\0\0\0\1\2"


def test_write_rule_does_not_prevent_reading(mock):
    data = register_with_rule(mock, "avro", Rule("length", "CEL", "WRITE"))
    assert avro(registry=mock.url).deserialize(data, "t") == {"ssn": "1"}
