"""Malformed requests. Routes and parameters are read from the API's own description, so none is left out."""

import socket
from urllib.parse import quote, urlencode

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

HUGE = "9" * 5000
MALFORMED = {
    "integer": ["x", "1.5", "1e3", "nan", "\0", "\N{ARABIC-INDIC DIGIT ONE}", HUGE],
    "boolean": ["maybe", "2", "\0"],
}
NOT_IDS = ["n99", "n", "t", "b0", "t99999999999", "scope1-1-99", "n\N{ARABIC-INDIC DIGIT ONE}", "\0", HUGE]
ODD = st.one_of(
    st.integers(-2, 12).map(str),
    st.integers().map(str),
    st.from_regex(r"[ntb][0-9]{1,2}|(scope|rule|update)[01]-[0-9]{1,2}-[0-9]{1,2}", fullmatch=True),
    st.sampled_from([*NOT_IDS, "true", "ops", "scopes", "memory", "variables", "svg", "dot"]),
    st.text(max_size=8),
    st.binary(max_size=4),
)


@pytest.fixture
def routes(client, model):
    """For each path, the schemas of its parameters."""
    model.train()
    paths = client.get("/api/openapi.json").json()["paths"]
    return {
        path: {one["name"]: one["schema"] for one in methods["get"].get("parameters", ())}
        for path, methods in paths.items()
    }


@pytest.fixture
def status(client, routes):
    """Asks a route, with sound values for the parameters that it needs and is not given."""
    value = client.get("/api/functions/1/boxes/n0?plan=0").json()["outputs"][0]["id"]
    sound = dict.fromkeys(("function_id", "function", "first", "second", "plan"), "1")
    sound |= {"index": "0", "box": "n1", "value": value, "text": "relu", "suffix": "dot"}

    def ask(path, **given):
        values = {name: sound[name] for name in routes[path] if name in sound} | given
        inside = {name: values.pop(name) for name in list(values) if f"{{{name}}}" in path}
        escaped = {name: quote(text, safe="").replace(".", "%2e") for name, text in inside.items()}
        with client.stream("GET", f"{path.format(**escaped)}?{urlencode(values, doseq=True)}") as response:
            next(response.iter_lines())  # a stream that fails after its headers raises here
            return response.status_code

    return ask


def malformed(schema):
    schema = schema.get("anyOf", [schema])[0]
    yield from MALFORMED.get(schema["type"], ())
    yield from (str(int(schema[end]) + by) for end, by in (("minimum", -1), ("maximum", 1)) if end in schema)
    if "enum" in schema or "pattern" in schema:
        yield from ("nope", "\0", HUGE)
    if "maxLength" in schema:
        yield "a" * (schema["maxLength"] + 1)
    if "maxItems" in schema:
        yield ["n1"] * (schema["maxItems"] + 1)


def test_each_parameter_of_each_route_is_refused_when_malformed(routes, status):
    assert {status(path) for path in routes} == {200}
    answers = {
        (path, name, str(value)[:20]): status(path, **{name: value})
        for path, parameters in routes.items()
        for name, schema in parameters.items()
        for value in malformed(schema)
    }
    assert {case: code for case, code in answers.items() if code != 422} == {}
    # Any text will do in these: an unknown box is not found, and one from an old link is passed over.
    tried = {name for _, name, _ in answers}
    assert {name for names in routes.values() for name in names} - tried == {"around", "selected", "box"}


def test_what_does_not_exist_is_not_found(routes, status):
    absent = dict.fromkeys(("function_id", "first", "second", "index"), ("-1", "99", "9" * 30))
    absent |= {"plan": ("99", "9" * 30), "box": NOT_IDS, "value": ("t99999999999", "b99999")}
    answers = {
        (path, name, value[:20]): status(path, **{name: value})
        for path, parameters in routes.items()
        for name in parameters
        for value in absent.get(name, ())
        if path != "/api/stream"  # which still has the list of functions to send
    }
    assert {case: code for case, code in answers.items() if code != 404} == {}


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_no_mix_of_odd_parameters_is_a_server_error(routes, status, data):
    path = data.draw(st.sampled_from([path for path in routes if len(routes[path]) > 1]))
    names = st.sampled_from(list(routes[path]))
    values = data.draw(st.dictionaries(names, ODD, min_size=1, max_size=3))
    assert status(path, **values) in (200, 404, 409, 422)


@pytest.mark.parametrize("path", ["view?plan=0", "profile", "export/json", "plans/0/kernels/0/code"])
def test_what_needs_a_call_is_refused_before_the_first(client, path):
    assert client.get(f"/api/functions/1/{path}").status_code == 409


def test_other_methods_paths_and_protocols_are_refused(inspector, client):
    paths = f"/api/nothing /web/%00 /web/{HUGE} /web/..%2f..%2fpyproject.toml /api/compare?first=1"
    answers = {path[:40]: client.get(path).status_code for path in paths.split()}
    answers |= {method: client.request(method, "/api/functions").status_code for method in ("POST", "DELETE")}
    assert {case: code for case, code in answers.items() if not 400 <= code < 500} == {}
    url = httpx.URL(inspector.url)
    for junk in (b"\xff\x00\r\n\r\n", b"GET / HTTP/1.0\r\n\r\n", b"GET /\xff HTTP/1.1\r\nHost: \xff\r\n\r\n"):
        with socket.create_connection((url.host, url.port)) as raw:
            raw.sendall(junk)
            assert raw.recv(10) == b"HTTP/1.1 4"
