import json
import os
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from pystreams.errors import ConfigError
from pystreams.serdes.avro.loading import load_files, load_schema
from pystreams.serdes.avro.schema import NAMED, parse_schema
from tests.serdes.samples import avro
from tests.servers import maven

HERE = Path(__file__).parent
FILES = sorted((HERE / "idl").glob("*.avdl"))
IDL_READER = ["org.apache.avro:avro-idl:1.12.2", "org.antlr:antlr4-runtime:4.13.2"]


@pytest.fixture(scope="module")
def from_java(java):
    jars = [maven.CACHE / "idl" / "{1}-{2}.jar".format(*each.split(":")) for each in IDL_READER]
    with FileLock(maven.CACHE / "idl.lock", timeout=maven.FETCH_TIMEOUT_SECONDS):
        for artifact, jar in zip(IDL_READER, jars, strict=True):
            if not jar.exists():
                maven.mvn(
                    "dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={jar.parent}"
                )
    classpath = os.pathsep.join([java, *map(str, jars)])
    command = ["java", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8", "-cp", classpath]
    done = subprocess.run(
        [*command, HERE / "ReadIdl.java", *FILES], capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stderr.decode()
    return dict(zip(FILES, map(json.loads, done.stdout.splitlines()), strict=True))


def describe(schema, *, define=True):
    """Everything in a schema but how its names are spelled."""
    if schema.type in NAMED and not define:
        return schema.name
    rest = dict(schema.source) if isinstance(schema.source, dict) else {}
    for key in ("name", "namespace", "items", "values", "fields"):
        rest.pop(key, None)
    if "aliases" in rest:
        rest["aliases"] = sorted(rest["aliases"])
    fields = [
        {**each.source, "type": describe(each.schema, define=False)} for each in schema.fields
    ]
    return schema.name, rest, fields, [describe(each, define=False) for each in schema.parts]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_agrees_with_java(from_java, path):
    ours = {each.name: describe(each) for each in load_files([path])}
    main = from_java[path].pop("main")
    assert (from_java[path]["avro-compiler"] is not None) == (path.stem == "shop")
    for theirs in filter(None, from_java[path].values()):
        assert ours == {each.name: describe(each) for each in map(parse_schema, theirs)}
    if main is not None:
        assert describe(load_schema(path)) == describe(parse_schema(main))


def test_the_record_that_no_other_uses_is_the_default():
    serde = avro(HERE / "idl/bare.avdl")
    assert serde.schema.name == "Box"
    with pytest.raises(ConfigError, match=r"name=, one of: .*shop\.v1\.Customer"):
        avro(HERE / "idl/shop.avdl")
    assert avro(str(HERE / "idl/shop.avdl"), name="Customer").schema.name == "shop.v1.Customer"


def test_files_may_import_each_other(tmp_path):
    (tmp_path / "a.avdl").write_text('schema A; import idl "b.avdl"; record A { B b; }')
    (tmp_path / "b.avdl").write_text('import idl "a.avdl"; record B { A? a; }')
    serde, value = avro(tmp_path / "a.avdl"), {"b": {"a": {"b": {"a": None}}}}
    assert serde.deserialize(serde.serialize(value, "t"), "t") == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("record A {\n  int a\n}", r"bad\.avdl, line 3, column 1"),
        ("record A { int a;", r"bad\.avdl, line 1"),
        ("record A { Missing a; }", r"bad\.avdl: .*'Missing'"),
        ("enum E { X } record A {\n E e = X; }", r'line 2: .*"X" in quotes'),
        ('record A { int a = "x"; }', "A.a: its default"),
        ("record A { @x(1) A? a; }", "takes no annotation"),
        ("record A { int a; } record A { int b; }", "A is declared twice"),
        ('import idl "gone.avdl";', r"cannot read the schema file .*gone\.avdl"),
        ("", "declares no type"),
        pytest.param(
            f"record A {{ {'array<' * 2000}int{'>' * 2000} a; }}", "too deeply", id="deep"
        ),
    ],
)
def test_mistakes_are_located(tmp_path, text, message):
    (tmp_path / "bad.avdl").write_text(text)
    with pytest.raises(ConfigError, match=message):
        avro(tmp_path / "bad.avdl")
