from datetime import timedelta

import boto3
import pytest

from pystreams.errors import AccessError, ConfigError, UnavailableError
from tests.servers import s3
from tests.sinks.helpers import Archive, duckdb_on
from tests.sinks.schemas import V1, V2

ADA = {"id": 1, "name": "Ada"}


def keys_in(client, bucket):
    return [each["Key"] for each in client.list_objects_v2(Bucket=bucket).get("Contents", [])]


def test_duckdb_reads_the_files(minio, client, bucket):
    names = ["Ada", "a/b =%é", "null"]
    with Archive(f"s3://{bucket}/a/b/", s3=minio.settings, partition_by="name") as archive:
        archive.send(V1, {"id": 0, "name": "Ada"})
        for id, name in enumerate(names, 1):
            archive.send(V2, {"id": id, "name": name, "tier": None})
        archive.send(V1, {"id": 4, "name": "Ada"})
    assert "a/b/topics/in/name=Ada/in+0+0000000001.snappy.parquet" in keys_in(client, bucket)
    query = "select id, name, tier from read_parquet(?, union_by_name=true, hive_partitioning=?)"
    for by_path in (False, True):
        found = duckdb_on(minio).execute(query, [f"lake://{bucket}/**/*.parquet", by_path])
        assert sorted(found.fetchall()) == [
            (0, "Ada", None),
            *((id, name, None) for id, name in enumerate(names, 1)),
            (4, "Ada", "basic"),
        ]


def test_an_object_is_never_replaced(minio, client, bucket):
    def write(row):
        with Archive(f"s3://{bucket}", s3=minio.settings) as archive:
            archive.send(V1, row)

    write(ADA)
    before = client.list_objects_v2(Bucket=bucket)["Contents"]
    write(ADA)
    with pytest.raises(ConfigError, match="has other rows"):
        write({"id": 2, "name": "Bob"})
    assert client.list_objects_v2(Bucket=bucket)["Contents"] == before


@pytest.mark.parametrize(
    ("suffix", "secret", "code"),
    [("-absent", s3.SECRET_KEY, "NoSuchBucket"), ("", "hunter22", "SignatureDoesNotMatch")],
)
def test_a_refusal_stops_the_app_whatever_the_policy(minio, bucket, suffix, secret, code):
    settings = {**minio.settings, "aws_secret_access_key": secret}
    with Archive(f"s3://{bucket}{suffix}", s3=settings, max_rows=1, on_error="skip") as archive:
        with pytest.raises(AccessError, match=code) as caught:
            archive.send(V1, ADA)
        assert secret not in f"{caught.value} {archive._app.plan.graph}"


def test_an_outage_loses_nothing(minio, tmp_path):
    server = s3.S3Server(tmp_path)
    client = boto3.client("s3", **server.settings)
    with Archive("s3://lake", s3=server.settings, max_rows=1, on_error="skip") as archive:
        with server:
            client.create_bucket(Bucket="lake")
            archive.send(V1, ADA)
        with pytest.raises(UnavailableError):
            archive.send(V1, ADA)
        with server:
            archive.advance_wall_clock(timedelta(seconds=1))
            assert len(keys_in(client, "lake")) == 2
