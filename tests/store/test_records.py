import numpy as np
import pytest

from tfscale.store.records import CorruptFileError, RecordReader, write_records


def iter_corrupt_copies(data):
    """Yield `data` with one bit flipped in each byte in turn, then truncated, then empty."""
    for offset in range(len(data)):
        corrupt_data = bytearray(data)
        corrupt_data[offset] ^= 4
        yield corrupt_data
    yield data[:-1]
    yield b""


@pytest.mark.parametrize("compress", [True, False])
def test_corrupt_file_never_returns_wrong_values(tmp_path, compress):
    path = tmp_path / "a.arrow"
    expected = np.random.default_rng(0).random(40).astype(np.float32)
    write_records(str(path), [{"values": expected}], compress)
    detected_count = 0
    for corrupt_data in iter_corrupt_copies(path.read_bytes()):
        path.write_bytes(corrupt_data)
        try:
            assert RecordReader(str(path))[0]["values"].tolist() == expected.tolist()
        except CorruptFileError:
            detected_count += 1
    assert detected_count > expected.nbytes
