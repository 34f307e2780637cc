"""Maps TLS and SASL properties to the fields of `Security`. None is silently ignored."""

import re
from typing import Any, get_args

from pystreams.client_properties.parser import Properties, unescape
from pystreams.security import Mechanism

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_SECURITY_NAME = re.compile(r"(^|[._-])(ssl|tls|sasl|security|oauth|https|username|password)(\b|_)")
_JAAS_OPTION = r"""([\w.-]+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s;"']+)\s*"""
_JAAS_ENTRY = re.compile(
    rf"\s*[\w.]*?(\w+LoginModule)\s+(?i:required)\s*((?:{_JAAS_OPTION})*+);\s*"
)
_LOGIN_MODULES = {
    "PLAIN": "PlainLoginModule",
    "SCRAM-SHA-256": "ScramLoginModule",
    "SCRAM-SHA-512": "ScramLoginModule",
    "OAUTHBEARER": "OAuthBearerLoginModule",
}
_PEM_HINT = (
    "Convert the store to PEM, and use ssl.ca.location, ssl.certificate.location and "
    "ssl.key.location"
)


def take_security_fields(properties: Properties) -> dict[str, Any] | None:
    """Return None for a plain connection. Raise `ConfigError` that names each property that
    cannot be applied."""
    protocol = (properties.take("security.protocol") or "PLAINTEXT").upper()
    if protocol not in _PROTOCOLS:
        raise properties.create_error(f"security.protocol must be one of {', '.join(_PROTOCOLS)}")
    fields: dict[str, Any] = {"tls": protocol.endswith("SSL")}
    unsupported: list[str] = []
    if fields["tls"]:
        fields |= _take_tls_fields(properties, unsupported)
    if protocol.startswith("SASL"):
        fields |= _take_sasl_fields(properties, unsupported)
    unsupported += filter(_SECURITY_NAME.search, properties.names)
    if unsupported:
        has_store = any("store" in name for name in unsupported)
        hint = _PEM_HINT if has_store and fields["tls"] else "Correct or remove each"
        raise properties.create_error(
            f"cannot honour {', '.join(unsupported)} with security.protocol={protocol}. {hint}, "
            "or pass security=Security(...) instead"
        )
    return None if protocol == "PLAINTEXT" else fields


def _take_tls_fields(properties: Properties, unsupported: list[str]) -> dict[str, Any]:
    def take_pem_names(store: str) -> list[str]:
        is_pem = (properties.take(f"ssl.{store}.type") or "JKS").upper() == "PEM"
        return [f"ssl.{store}.location"] if is_pem else []

    ca_file = properties.take("ssl.ca.location", *take_pem_names("truststore"))
    algorithm = properties.take("ssl.endpoint.identification.algorithm")
    if algorithm and algorithm.lower() not in ("https", "none"):
        unsupported.append("ssl.endpoint.identification.algorithm")
    verification = properties.take("enable.ssl.certificate.verification") or "true"
    if verification.lower() not in ("true", "t", "1"):
        unsupported.append("enable.ssl.certificate.verification")
    for name in ("ssl.protocol", "ssl.enabled.protocols"):  # connections use TLS 1.2 or later
        if {"TLS", "TLSv1.2"}.isdisjoint(re.split(r"[,\s]+", properties.take(name) or "TLS")):
            unsupported.append(name)
    return {
        "ca_file": None if ca_file == "probe" else ca_file or None,
        "cert_file": properties.take("ssl.certificate.location", *take_pem_names("keystore")),
        "key_file": properties.take("ssl.key.location"),
        "key_password": properties.take("ssl.key.password"),
        "check_hostname": algorithm is None or algorithm.lower() == "https",
    }


def _take_sasl_fields(properties: Properties, unsupported: list[str]) -> dict[str, Any]:
    mechanism = (properties.take("sasl.mechanism", "sasl.mechanisms") or "GSSAPI").upper()
    if mechanism not in get_args(Mechanism):
        # GSSAPI, which is Kerberos, is the default of both clients.
        known = mechanism if mechanism in ("GSSAPI", "AWS_MSK_IAM") else "its value"
        unsupported.append(f"sasl.mechanism ({known}; use {', '.join(get_args(Mechanism))})")
        return {}
    options = _take_jaas_options(properties, mechanism, unsupported)

    def take_value(option: str, *names: str) -> str | None:
        values = {options.pop(option, None), properties.take(*names)} - {None}
        if len(values) > 1:
            raise properties.create_error(f"{names[0]} and sasl.jaas.config differ: keep one")
        return next(iter(values), None)

    fields: dict[str, Any] = {"mechanism": mechanism}
    if mechanism != "OAUTHBEARER":
        fields["username"] = take_value("username", "sasl.username")
        fields["password"] = take_value("password", "sasl.password")
    else:
        prefixes = ("sasl.oauthbearer.", "sasl.oauthbearer.client.credentials.")
        client_id = take_value("clientId", *(f"{prefix}client.id" for prefix in prefixes))
        secret = take_value("clientSecret", *(f"{prefix}client.secret" for prefix in prefixes))
        scope = take_value("scope", "sasl.oauthbearer.scope")
        fields["token"] = _take_token_function(properties, client_id, secret, scope, unsupported)
        fields["extensions"] = _take_extensions(properties, options) or None
    unsupported += (f"the option {name} of sasl.jaas.config" for name in options)
    return fields


def _take_jaas_options(
    properties: Properties, mechanism: str, unsupported: list[str]
) -> dict[str, str]:
    if (text := properties.take("sasl.jaas.config")) is None:
        return {}
    if (entry := _JAAS_ENTRY.fullmatch(text)) is None:
        raise properties.create_error(
            "sasl.jaas.config must have the form 'LoginModule required name=\"value\" ...;'"
        )
    if entry[1] != _LOGIN_MODULES[mechanism]:
        unsupported.append(f"{entry[1]} for {mechanism} in sasl.jaas.config")
    return {
        name: properties.require_filled_in(
            f"{name} in sasl.jaas.config", unescape(value[1:-1]) if value[0] in "\"'" else value
        )
        for name, value in re.findall(_JAAS_OPTION, entry[2])
    }


def _take_token_function(
    properties: Properties,
    client_id: str | None,
    secret: str | None,
    scope: str | None,
    unsupported: list[str],
) -> Any:
    """Tokens come from OAuth's client credentials grant."""
    from pystreams.serdes.registry.oauth import OAuth

    handler = properties.take("sasl.login.callback.handler.class")
    if handler and not handler.endswith(".OAuthBearerLoginCallbackHandler"):
        unsupported.append("sasl.login.callback.handler.class")
    if (properties.take("sasl.oauthbearer.method") or "oidc").lower() != "oidc":
        unsupported.append("sasl.oauthbearer.method")
    url = properties.take("sasl.oauthbearer.token.endpoint.url")
    if url and not url.startswith(("https://", "http://")):
        unsupported.append("sasl.oauthbearer.token.endpoint.url")
    elif url and client_id and secret:
        return OAuth(url, client_id, secret, scope=scope)
    elif url or client_id or secret:
        raise properties.create_error(
            "OAUTHBEARER needs sasl.oauthbearer.token.endpoint.url, a client id and a client secret"
        )
    return None


def _take_extensions(properties: Properties, options: dict[str, str]) -> dict[str, str]:
    entries = (properties.take("sasl.oauthbearer.extensions") or "").split(",")
    extensions = dict(entry.strip().partition("=")[::2] for entry in entries if entry.strip())
    for name in [name for name in options if name.startswith("extension_")]:
        extensions[name.removeprefix("extension_")] = options.pop(name)
    return extensions
