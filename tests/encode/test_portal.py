import io
import time
from unittest.mock import Mock

import pytest
import requests

from tfscale.encode.portal import EncodePortalClient
from tfscale.errors import TfscaleError

ALL_RETRY_DELAYS = [0.5, 2, 10, 30]


def build_response(status_code):
    response = requests.Response()
    response.status_code = status_code
    return response


def fetch_with_mock_session(outcomes):
    """Fetch metadata from a session that returns or raises each of `outcomes` in turn."""
    client = EncodePortalClient("http://127.0.0.1")
    client.session = Mock(get=Mock(side_effect=outcomes))
    return client.fetch_experiment_files(["ENCSR001AAA"])


@pytest.fixture
def recorded_delays(monkeypatch):
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    return delays


@pytest.mark.parametrize(
    ("outcome", "expected_delays", "expected_reason"),
    [
        (build_response(503), ALL_RETRY_DELAYS, "HTTP status 503"),
        (build_response(429), ALL_RETRY_DELAYS, "HTTP status 429"),
        (requests.ConnectionError("secret"), ALL_RETRY_DELAYS, "ConnectionError"),
        (build_response(403), [], "HTTP status 403"),
        (requests.exceptions.InvalidURL("secret"), [], "InvalidURL"),
    ],
    ids=["503", "429", "connection error", "403", "invalid URL"],
)
def test_only_transient_errors_are_retried(
    recorded_delays, outcome, expected_delays, expected_reason
):
    with pytest.raises(TfscaleError, match=expected_reason) as raised:
        fetch_with_mock_session([outcome] * 5)
    assert recorded_delays == expected_delays
    assert "secret" not in str(raised.value)


def test_request_succeeds_on_last_attempt(recorded_delays):
    assert fetch_with_mock_session([requests.Timeout()] * 4 + [build_response(404)]) == []
    assert recorded_delays == ALL_RETRY_DELAYS


def test_response_that_is_not_a_table_is_rejected():
    response = build_response(200)
    response.raw = io.BytesIO(b"<!DOCTYPE html>")
    with pytest.raises(TfscaleError, match=r"not a valid metadata\.tsv.*--portal"):
        fetch_with_mock_session([response])


def test_other_exceptions_propagate_without_retry(recorded_delays):
    with pytest.raises(KeyboardInterrupt):
        fetch_with_mock_session([KeyboardInterrupt])
    assert recorded_delays == []
