"""Reading and writing files on S3 from one machine."""

import itertools
import os
import time

import numpy as np
import pytest
from botocore.exceptions import ClientError
from helpers import (
    SIMULATED_CONTIG_SIZES,
    SMALL_SHARD_OPTIONS,
    TFSCALE_COMMAND,
    ManagedProcess,
    assert_same_results,
)
from s3fs.errors import translate_boto_error
from servers import BUCKET_NAME

from tfscale import filesystem
from tfscale.errors import InputError, TfscaleError
from tfscale.formats.bigwig_reader import read_bigwig_coverage
from tfscale.genome.assembly import Assembly
from tfscale.store.tracks import SHARD_LENGTH, StoredTrack

pytestmark = [pytest.mark.s3, pytest.mark.slow]


@pytest.mark.ray
def test_prediction_survives_short_s3_outage(s3_dataset, trained_model, reference_predictions):
    root_uri = s3_dataset.root_uri
    s3_dataset.upload_directory(trained_model.model_directory, "m")
    command = [*TFSCALE_COMMAND, "submit", "predict", *SMALL_SHARD_OPTIONS, "--workers", 2]
    command += ["--model", f"{root_uri}/m", "--workdir", f"{root_uri}/work"]
    with ManagedProcess(*command, "--out", f"{root_uri}/p") as job:
        job.wait_until(lambda: len(s3_dataset.list_keys("work/scratch")) > 5)
        s3_dataset.proxy.drops_connections = True
        time.sleep(8)
        s3_dataset.proxy.drops_connections = False
        job.wait_for_exit()
    assert s3_dataset.proxy.dropped_connection_count > 1
    assert_same_results(s3_dataset.download_directory("p"), reference_predictions)
    assert not s3_dataset.list_keys("work/scratch")
    assert len(s3_dataset.list_keys("p/")) == len(os.listdir(reference_predictions))


def test_track_reader_fetches_only_requested_byte_range(s3_dataset):
    values = np.random.default_rng(0).random(SHARD_LENGTH).astype(np.float32)
    track = StoredTrack(f"{s3_dataset.root_uri}/track", SHARD_LENGTH)
    track.write_shard(0, values)
    start = 2_000_000
    end = 2_010_000

    s3_dataset.proxy.response_byte_count = 0
    track_values = track.create_reader().read(start, end)
    fetched_byte_count = s3_dataset.proxy.response_byte_count

    np.testing.assert_array_equal(track_values, values[start:end])
    stored_byte_count = sum(filesystem.list_file_sizes(s3_dataset.root_uri).values())
    assert 0 < fetched_byte_count < stored_byte_count / 8


def test_bucket_settings_select_anonymous_access_or_profile(s3_dataset, tmp_path, monkeypatch):
    def configure_bucket(**settings):
        filesystem.configure_buckets({BUCKET_NAME: {"endpoint": s3_dataset.endpoint, **settings}})

    object_uri = f"{s3_dataset.root_uri}/public"
    s3_dataset.client.put_object(
        Bucket=BUCKET_NAME, Key=f"{s3_dataset.prefix}/public", Body=b"hi", ACL="public-read"
    )
    credentials_path = tmp_path / "credentials"
    credentials_path.write_text("[lab]\naws_access_key_id=LABKEY\naws_secret_access_key=x\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(credentials_path))

    configure_bucket(anonymous=True)
    assert filesystem.read_bytes(object_uri) == b"hi"
    assert b"Credential=" not in s3_dataset.proxy.captured_request_bytes

    configure_bucket(profile="missing")
    with pytest.raises(InputError, match=r"missing.*`buckets`"):
        filesystem.read_bytes(object_uri)

    configure_bucket(profile="lab")
    try:
        assert filesystem.read_bytes(object_uri) == b"hi"
    except InputError as error:
        # A server that authenticates requests rejects this key.
        assert "permission denied" in str(error)
    assert b"Credential=LABKEY/" in s3_dataset.proxy.captured_request_bytes


def test_predict_detects_changed_and_missing_objects(s3_dataset, trained_model, tfscale_cli):
    workdir = f"{s3_dataset.root_uri}/work"
    # The name contains glob characters, which must be treated literally.
    output_uri = f"{s3_dataset.root_uri}/p [1]*"
    beta_uri = f"{s3_dataset.root_uri}/study/beta.bw"
    command = ["submit", "predict", "--model", trained_model.model_directory, "--region", "chrB"]
    command += ["--workdir", workdir, "--out", output_uri]
    tfscale_cli(*command)
    assert "already made" in tfscale_cli(*command).err

    filesystem.link_or_copy(beta_uri, f"{s3_dataset.root_uri}/study/gamma.bw")
    assert "--overwrite" in tfscale_cli(*command, expected_exit_code=2).err
    tfscale_cli(*command, "--overwrite")
    beta_prediction = filesystem.read_bytes(f"{output_uri}/TFA.beta.bw")
    assert filesystem.read_bytes(f"{output_uri}/TFA.gamma.bw") == beta_prediction

    filesystem.remove_recursively(beta_uri)
    assert "beta.bw: no such file" in tfscale_cli(*command, expected_exit_code=2).err

    tfscale_cli("workdir", "-c", "tfscale.yaml", "--workdir", workdir, "--free", "prepared")
    assert not s3_dataset.list_keys("work/prepared")
    assert s3_dataset.list_keys("p [1]*/")


@pytest.mark.parametrize("successful_request_count", [0, 1])
def test_expired_token_is_reported_as_credentials_error(
    s3_dataset, monkeypatch, successful_request_count
):
    s3_filesystem = filesystem.get_filesystem(s3_dataset.root_uri)
    original_call_s3 = s3_filesystem._call_s3
    request_indices = itertools.count()

    async def call_s3_until_token_expires(*arguments, **options):
        if next(request_indices) >= successful_request_count:
            response = {"Error": {"Code": "InvalidRequest", "Message": "The token has expired"}}
            raise translate_boto_error(ClientError(response, "GetObject"))
        return await original_call_s3(*arguments, **options)

    monkeypatch.setattr(s3_filesystem, "_call_s3", call_s3_until_token_expires)
    bigwig_uri = f"{s3_dataset.root_uri}/study/beta.bw"
    with pytest.raises(TfscaleError, match=r"beta.bw: .*expired.*credentials") as error_info:
        read_bigwig_coverage(bigwig_uri, Assembly(SIMULATED_CONTIG_SIZES), 0, 5000)
    assert error_info.value.exit_code == 1
