import numpy as np
import pytest

from tfscale.store.records import CorruptFileError, ShardSet, write_keyed_records, write_records

KEYS = [("TFA", "alpha"), ("TFA", "beta")]


def write_shard(path, keys, first_value):
    records = [(key, {"values": np.array([first_value + index])}) for index, key in enumerate(keys)]
    write_keyed_records(str(path), records)
    return str(path)


def test_shard_set_reads_one_key_from_each_shard(tmp_path):
    paths = [write_shard(tmp_path / "0", KEYS, 10), write_shard(tmp_path / "1", KEYS, 20)]
    shards = ShardSet(paths, KEYS)
    assert [record["values"][0] for record in shards.read_records(KEYS[1])] == [11, 21]
    actual = {key: record["values"][0] for key, record in shards.read_shard(paths[0]).items()}
    assert actual == {KEYS[0]: 10, KEYS[1]: 11}


def test_shard_set_refuses_record_with_another_key(tmp_path):
    path = write_shard(tmp_path / "0", KEYS[::-1], 10)
    shards = ShardSet([path], KEYS)
    with pytest.raises(CorruptFileError):
        list(shards.read_records(KEYS[0]))
    with pytest.raises(CorruptFileError):
        shards.read_shard(path)


def test_shard_set_refuses_record_without_key(tmp_path):
    path = str(tmp_path / "0")
    write_records(path, [{"values": np.array([1])}])
    with pytest.raises(CorruptFileError):
        list(ShardSet([path], KEYS[:1]).read_records(KEYS[0]))
