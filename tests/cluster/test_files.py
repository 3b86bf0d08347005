"""Validate the files in cluster/, and the Dockerfile, with the tools or schemas that read them."""

import json
import os
import re
import shlex
import shutil
import subprocess
from importlib import resources

import botocore.session
import kubernetes_validate
import pytest
import yaml
from botocore.validate import validate_parameters
from helpers import (
    REPOSITORY_ROOT,
    SMALL_SHARD_OPTIONS,
    ManagedProcess,
    assert_same_results,
    have_exited,
    wait_until,
)
from servers import BIN_DIRECTORY, RAY_COMMAND

CLUSTER_DIRECTORY = REPOSITORY_ROOT / "cluster"

FAKE_SCONTROL_SCRIPT = """\
#!/bin/sh
echo 127.0.0.1
echo 127.0.0.1
"""
# Skip srun's options and run its command locally, replacing `ray` with RAY_COMMAND.
FAKE_SRUN_SCRIPT = f"""\
#!/bin/sh
while [ "${{1#--}}" != "$1" ]; do shift; done
[ "$1" = ray ] || exec "$@"
shift
exec {shlex.join(RAY_COMMAND)} "$@"
"""


def read_cluster_file(relative_path):
    return yaml.safe_load((CLUSTER_DIRECTORY / relative_path).read_text())


def requires_program(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def validate_launcher_config(config):
    from ray.autoscaler._private.util import prepare_config, validate_config

    prepared_config = prepare_config(config)
    validate_config(prepared_config)
    return prepared_config


def assert_matches_gcp_schema(value, schema, schemas_by_name):
    schema = schemas_by_name.get(schema.get("$ref"), schema)
    if isinstance(value, dict):
        for name, field_value in value.items():
            assert_matches_gcp_schema(field_value, schema["properties"][name], schemas_by_name)
    elif isinstance(value, list):
        for item in value:
            assert_matches_gcp_schema(item, schema["items"], schemas_by_name)
    else:
        assert schema["type"] not in ("object", "array")
        if "enum" in schema:
            assert value in schema["enum"]


@pytest.mark.parametrize("file_name", ["aws.yaml", "gcp.yaml", "hosts.yaml"])
def test_launcher_config_is_valid_and_exposes_no_ports(file_name):
    config = validate_launcher_config(read_cluster_file(file_name))
    assert config["auth_mode"] == "token"
    assert not config["setup_commands"]
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert "0.0.0.0" not in json.dumps(config)
    assert "security_group" not in config["provider"]
    # Check that the validator rejects a misspelled key.
    with pytest.raises(Exception, match="max_worker"):
        validate_launcher_config(read_cluster_file(file_name) | {"max_worker": 1})


def test_aws_node_types_are_valid_and_scale_spot_gpus_from_zero():
    operation = botocore.session.Session().get_service_model("ec2").operation_model("RunInstances")
    node_types = read_cluster_file("aws.yaml")["available_node_types"]
    for node_type in node_types.values():
        parameters = node_type["node_config"] | {"MinCount": 1, "MaxCount": 1}
        validate_parameters(parameters, operation.input_shape)
    gpu_node_type = node_types["gpu"]
    assert gpu_node_type["min_workers"] == 0
    assert gpu_node_type["resources"]["GPU"]
    assert gpu_node_type["node_config"]["InstanceMarketOptions"]["MarketType"] == "spot"


def test_gcp_node_types_are_valid_and_have_no_public_address():
    schema_path = resources.files("googleapiclient") / "discovery_cache/documents/compute.v1.json"
    schemas_by_name = json.loads(schema_path.read_bytes())["schemas"]
    for node_type in read_cluster_file("gcp.yaml")["available_node_types"].values():
        node_config = node_type["node_config"]
        assert_matches_gcp_schema(node_config, schemas_by_name["Instance"], schemas_by_name)
        for interface in node_config["networkInterfaces"]:
            assert "accessConfigs" not in interface


def test_kuberay_manifest_is_valid_for_kubernetes_and_autoscaler():
    from ray import __version__ as ray_version
    from ray.autoscaler._private.kuberay import autoscaling_config

    manifest = read_cluster_file("kuberay.yaml")
    spec = manifest["spec"]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        kubernetes_validate.validate(pod, "1.33", strict=True)
    autoscaler_config = autoscaling_config._derive_autoscaling_config_from_ray_cr(manifest)
    gpu_node_type = autoscaler_config["available_node_types"]["gpu"]
    assert gpu_node_type["min_workers"] == 0
    assert gpu_node_type["max_workers"] == 8
    assert gpu_node_type["resources"]["GPU"] == 1
    assert spec["rayVersion"] == ray_version
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"


def test_dockerfile_passes_hadolint_and_runs_as_non_root_user():
    dockerfile_path = REPOSITORY_ROOT / "Dockerfile"
    subprocess.run([BIN_DIRECTORY / "hadolint", dockerfile_path], check=True)
    users = re.findall(r"^USER (.*)", dockerfile_path.read_text(), re.MULTILINE)
    assert users[-1] == "1000"


@requires_program("shellcheck")
def test_shell_scripts_pass_shellcheck():
    script_paths = [CLUSTER_DIRECTORY / "slurm.sh", *REPOSITORY_ROOT.glob(".ci/*")]
    assert subprocess.run(["shellcheck", *script_paths]).returncode == 0


@requires_program("promtool")
def test_prometheus_config_and_grafana_queries_are_valid(tmp_path):
    from tfscale.distributed.monitoring import GAUGE_DESCRIPTIONS

    config_path = CLUSTER_DIRECTORY / "monitoring/prometheus.yml"
    subprocess.run(["promtool", "check", "config", "--syntax-only", config_path], check=True)

    panels = read_cluster_file("monitoring/grafana/dashboards/tfscale.json")["panels"]
    queries = []
    for panel in panels:
        queries += [target["expr"] for target in panel["targets"]]
    # promtool can validate a query only as part of a rule.
    rules = [{"record": f"panel{index}", "expr": query} for index, query in enumerate(queries)]
    rules_path = tmp_path / "rules"
    rules_path.write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    subprocess.run(["promtool", "check", "rules", rules_path], check=True)
    assert set(re.findall(r"ray_tfscale_(\w+)", " ".join(queries))) == set(GAUGE_DESCRIPTIONS)

    provisioning = read_cluster_file("monitoring/grafana/datasources/prometheus.yml")
    (data_source,) = provisioning["datasources"]
    assert {panel["datasource"]["uid"] for panel in panels} == {data_source["uid"]}


@pytest.mark.ray
def test_slurm_script_runs_job_on_shared_disk(
    dataset_directory, trained_model, reference_predictions
):
    fake_bin_directory = dataset_directory / "slurm"
    fake_bin_directory.mkdir()
    (fake_bin_directory / "scontrol").write_text(FAKE_SCONTROL_SCRIPT)
    (fake_bin_directory / "srun").write_text(FAKE_SRUN_SCRIPT)
    for program_path in fake_bin_directory.iterdir():
        program_path.chmod(0o755)
    slurm_job_id = str(os.getpid())
    environment = os.environ | {
        "SLURM_JOB_ID": slurm_job_id,
        "SLURM_JOB_NODELIST": "n[1-2]",
        "SLURM_CPUS_PER_TASK": "1",
        "PATH": f"{fake_bin_directory}:{BIN_DIRECTORY}:{os.environ['PATH']}",
    }
    options = ["--model", trained_model.model_directory, *SMALL_SHARD_OPTIONS, "--out", "p"]
    command = [CLUSTER_DIRECTORY / "slurm.sh", "predict", *options]

    with ManagedProcess(*command, env=environment) as job:
        job.wait_until(lambda: "Predicting" in job.output)
        descendants = job.children(recursive=True)
        assert "on 2 CPU workers" in job.wait_for_exit()
        wait_until(lambda: have_exited(descendants), timeout_seconds=30)

    ray_directory = f"/tmp/ray-{slurm_job_id}"
    assert os.stat(ray_directory).st_mode & 0o777 == 0o700
    shutil.rmtree(ray_directory)
    assert_same_results("p", reference_predictions)
