"""Files as people save them, and scalars as kubectl reads them."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from lahar.api.documents import decode_text, format_yaml, parse_config_file, parse_documents
from lahar.api.errors import InputError


def parse(text):
    return [document for _, document in parse_documents(text)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["a: é\r\nb: |\r\n  x\r\n", '{"a": "é",\r\n"b": "x\\n"}'])
def test_encodings_and_line_ends_make_no_difference(text, encoding):
    assert parse(decode_text(text.encode(encoding))) == [{"a": "é", "b": "x\n"}]


def test_a_legacy_encoding_is_named_with_its_line():
    with pytest.raises(InputError, match=r"line 2: .*save the file as UTF-8"):
        decode_text("a: 1\nb: café".encode("cp1252"))


@pytest.mark.parametrize(
    ("scalar", "value"),
    [
        *[("no", False), ("y", True), ("Off", False), ("'no'", "no"), ("nO", "nO")],
        *[("010", 8), ("0o17", 15), ("0x1F", 31), ("08", 8), ("1_000", 1000), ("-0", 0)],
        *[("1e3", 1000), ("2.0", 2), (".5", 0.5), ("1e999", "1e999"), ("!!str 5", "5")],
        *[("1:30", "1:30"), ("2026-01-01", "2026-01-01"), ("=", "="), ("500m", "500m")],
    ],
)
def test_scalars_are_read_as_kubectl_reads_them(scalar, value):
    [document] = parse(f"a: {scalar}")
    assert (document["a"], type(document["a"])) == (value, type(value))


@pytest.mark.parametrize("text", ["y", "N", "1e3", "0o17", "08", "~", "", "<<", "1:30", "é\n"])
def test_a_string_that_is_written_reads_back_as_that_string(text):
    assert parse(format_yaml({text: [text]})) == [{text: [text]}]


def test_a_configuration_may_repeat_a_key_but_not_have_two_documents():
    assert parse_config_file("a: 1\nb: 2\na: 3\n---\n") == {"a": 3, "b": 2}
    with pytest.raises(InputError, match="line 3: a second document"):
        parse_config_file("a: 1\n---\na: 2")


@pytest.mark.parametrize(
    ("text", "documents"),
    [
        pytest.param("---\n---\n# none\n---\na: 1\n...\n---\n", [{"a": 1}], id="empty documents"),
        pytest.param("a:\nb: [1, ~]\nc: {d: null}", [{"b": [1], "c": {}}], id="nulls in YAML"),
        pytest.param('{"a": null, "b": [{"c": null}]}', [{"b": [{}]}], id="nulls in JSON"),
        pytest.param('{"a": 1}{"a": 2}\n {"a": 3.0}', [{"a": n} for n in (1, 2, 3)], id="stream"),
        pytest.param('{"a": 1}\n---\n{"a": 2}', [{"a": 1}, {"a": 2}], id="JSON parted by dashes"),
        pytest.param("{a: 1}", [{"a": 1}], id="flow style"),
        pytest.param("1: a\non: b", [{"1": "a", "true": "b"}], id="keys become text"),
        pytest.param(
            "a: &a {x: 1, z: 1}\nb: {z: 2, <<: [*a, {x: 3, w: 3}]}",
            [{"a": {"x": 1, "z": 1}, "b": {"x": 1, "z": 2, "w": 3}}],
            id="own keys win over merged ones, and earlier over later",
        ),
        pytest.param("a: &a [1]\n---\nb: *a", [{"a": [1]}, {"b": [1]}], id="anchors carry on"),
    ],
)
def test_documents(text, documents):
    assert parse(text) == documents


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("kind: A\nkind: B", "line 2: kind is given twice", id="a forgotten ---"),
        pytest.param("a:\n\tb: 1", "line 2: bad YAML: a tab", id="tabs"),
        pytest.param("a:\xa01\nb: 1", "non-breaking space", id="pasted from a page"),
        pytest.param("a: {{ .Values.a }}", "line 1: .* template", id="a Helm template"),
        pytest.param('{"a": 1\n"b": 2}', "line 2: bad JSON", id="a missing comma"),
        pytest.param("a: &a [*a]", "line 1: no anchor &a", id="a value inside itself"),
        pytest.param("a: \x00", "bad YAML", id="binary data"),
        pytest.param(BOMB, "aliases expand past", id="aliases that multiply"),
        pytest.param(TOWER, "nested past", id="aliases that pile up"),
        pytest.param("a: " + "[" * 200, "nested past", id="deep YAML"),
        pytest.param("[" * 100_000, "nested past", id="very deep JSON"),
        pytest.param("[" * 101 + "]" * 101, "nested past", id="deep JSON"),
        pytest.param("[" + "9" * 5000 + "]", "too many digits", id="an endless number"),
    ],
)
def test_bad_text_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


WORDS = st.text("abc -:#'\"\n{é", max_size=6)
DATA = st.recursive(
    st.booleans() | st.integers(-(2**63), 2**63) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.dictionaries(WORDS, DATA, max_size=3))
def test_what_other_tools_write_is_read_back(data):
    for text in (json.dumps(data), yaml.dump(data), yaml.dump(data, default_flow_style=True)):
        assert parse(text) == [data]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"[]{},\n \"'-?!|0_x.", ": ", "&a ", "*a", "<<", "---", "\t"])))
def test_any_text_gives_plain_data_or_an_input_error(pieces):
    try:
        documents = parse("".join(pieces))
    except InputError:
        return
    assert json.loads(json.dumps(documents)) == documents
