"""The check of a job's paths, with this process in the role of a cluster's only node."""

import os
from types import SimpleNamespace

import pytest

from tfscale.errors import InputError
from tfscale.pipelines.path_check import mark_output_directories, require_paths_accessible
from tfscale.progress import Progress

RUN_ON_ALL_NODES = "tfscale.distributed.cluster_state.run_on_all_nodes"


@pytest.fixture
def executor(monkeypatch):
    monkeypatch.setattr(RUN_ON_ALL_NODES, lambda function: ([("node1", function())], []))
    return SimpleNamespace(start_ray=lambda: None, progress=Progress())


def test_shared_paths_pass_and_leave_no_marker(executor, tmp_path):
    output_paths = [str(tmp_path / "out"), str(tmp_path / "work")]
    with mark_output_directories(output_paths[:1], on_cluster=False) as marker_paths:
        assert len(os.listdir(tmp_path)) == 1
        assert require_paths_accessible(executor, [__file__], output_paths, marker_paths) == []
        assert not os.listdir(tmp_path)


def test_missing_input_names_node(executor, tmp_path):
    with pytest.raises(InputError, match=r"missing\.bw: the cluster's node node1 cannot see"):
        require_paths_accessible(executor, [str(tmp_path / "missing.bw")], [], {})


def test_missing_marker_means_unshared_directory(executor, tmp_path):
    marker_paths = {str(tmp_path): str(tmp_path / "marker")}
    with pytest.raises(InputError, match="the directory is not shared"):
        require_paths_accessible(executor, [], [str(tmp_path)], marker_paths)


def test_client_skips_path_that_only_cluster_has(tmp_path):
    with mark_output_directories([str(tmp_path / "mount/lab/out")], False) as marker_paths:
        assert marker_paths == {}


def test_unresponsive_node_gives_warning(executor, monkeypatch):
    monkeypatch.setattr(RUN_ON_ALL_NODES, lambda function: ([], ["node2"]))
    assert require_paths_accessible(executor, [], [], {}) == ["node2"]
    (warning,) = executor.progress.findings
    assert "node2 did not answer" in warning
