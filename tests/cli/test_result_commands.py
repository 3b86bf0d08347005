import os

from helpers import GOLDEN_DIRECTORY


def test_differential_writes_only_its_output_directory(tfscale_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfscale_cli("differential", GOLDEN_DIRECTORY / "results/tracks", "alpha", "gamma")
    assert os.listdir() == ["differential"]
