import boto3
import pytest

from tests.servers import require, s3


@pytest.fixture(autouse=True)
def no_instance_metadata(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    require(s3.describe_missing())
    with s3.S3Server(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def client(minio):
    return boto3.client("s3", **minio.settings)


@pytest.fixture
def bucket(client, unique):
    client.create_bucket(Bucket=unique)
    return unique
