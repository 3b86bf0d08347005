"""Real servers on loopback: S3, a TCP proxy that simulates outages, and a Ray cluster."""

import itertools
import json
import os
import socket
import socketserver
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
from botocore.exceptions import BotoCoreError, ClientError
from helpers import ManagedProcess, wait_until

BUCKET_NAME = "tfscale-test"
BIN_DIRECTORY = Path(sys.executable).parent
RAY_COMMAND = [sys.executable, str(Path(__file__).with_name("ray_on_loopback.py"))]
# Each process has its own range. All are below the ephemeral ports, which the kernel may assign to
# another test's Ray at any time.
CANDIDATE_PORTS = itertools.count(29_000 + os.getpid() % 37 * 100)


def _is_port_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def find_free_ports(count):
    """Return `count` free loopback ports that no earlier call has returned."""
    return list(itertools.islice(filter(_is_port_free, CANDIDATE_PORTS), count))


def _configure_seaweedfs(s3_port, data_directory):
    """Write SeaweedFS's identities file, and return the command that starts the server."""
    credentials = {
        "accessKey": os.environ["AWS_ACCESS_KEY_ID"],
        "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"],
    }
    all_actions = ["Admin", "Read", "Write", "List"]
    identities = [
        {"name": "test", "credentials": [credentials], "actions": all_actions},
        {"name": "anonymous", "actions": ["Read", "List"]},
    ]
    identities_path = data_directory / "users.json"
    identities_path.write_text(json.dumps({"identities": identities}))
    command = [
        "weed",
        "server",
        f"-dir={data_directory}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
        f"-s3.port={s3_port}",
        f"-s3.config={identities_path}",
        "-s3.port.iceberg=0",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=256",
        "-volume.max=50",
    ]
    port_options = ["s3.port.grpc"]
    for service in ("master", "volume", "filer"):
        port_options += [f"{service}.port", f"{service}.port.grpc"]
    for option, port in zip(port_options, find_free_ports(len(port_options)), strict=True):
        command.append(f"-{option}={port}")
    return command


@contextmanager
def run_s3_server(server_type, data_directory):
    """Run a "moto" or "seaweedfs" server that has the bucket `BUCKET_NAME`, and yield its port."""
    (port,) = find_free_ports(1)
    if server_type == "moto":
        command = [BIN_DIRECTORY / "moto_server", "-H", "127.0.0.1", "-p", port]
    elif server_type == "seaweedfs":
        command = _configure_seaweedfs(port, data_directory)
    else:
        raise ValueError(f"server_type must be 'moto' or 'seaweedfs', not {server_type!r}")
    client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}")

    def is_ready():
        assert server.poll() is None, server.output
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET_NAME)
            client.put_object(Bucket=BUCKET_NAME, Key="ready", Body=b"yes")
        except BotoCoreError, ClientError:
            return False
        return True

    with ManagedProcess(*command, cwd=data_directory) as server:
        wait_until(is_ready)
        yield port


class TcpProxy(socketserver.ThreadingTCPServer):
    """A proxy from `port` to `target_port` on loopback, which records traffic and can drop it.

    Attributes:
        drops_connections: While this is true, a connection is closed when data arrives on it.
        captured_request_bytes: The first 1,000 bytes of each chunk that a client has sent.
    """

    daemon_threads = True
    block_on_close = False

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), RequestHandlerClass=None)
        self.target_port = target_port
        self.port = self.server_address[1]
        self.drops_connections = False
        self.dropped_connection_count = 0
        self.response_byte_count = 0
        self.captured_request_bytes = bytearray()
        threading.Thread(
            target=self.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True
        ).start()

    def __exit__(self, *exception_info):
        self.shutdown()
        self.server_close()

    def finish_request(self, client_socket, client_address):
        with socket.create_connection(("127.0.0.1", self.target_port)) as server_socket:
            for connection in (client_socket, server_socket):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            response_thread = threading.Thread(
                target=self._forward_data,
                args=(server_socket, client_socket),
                kwargs={"is_response": True},
                daemon=True,
            )
            response_thread.start()
            self._forward_data(client_socket, server_socket, is_response=False)

    def _forward_data(self, source, destination, is_response):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self.drops_connections:
                    self.dropped_connection_count += 1
                    break
                if is_response:
                    self.response_byte_count += len(data)
                else:
                    self.captured_request_bytes += data[:1000]
                destination.sendall(data)
        for connection in (source, destination):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class LoopbackRayCluster(ExitStack):
    """A Ray head with no CPUs, and worker nodes with one CPU each.

    Each node has its own working and temporary directory, as it would on a separate machine.
    """

    def __enter__(self):
        temporary_directory = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        self.temporary_directory = Path(self.enter_context(temporary_directory))
        gcs_port, dashboard_port, client_port, self.metrics_port = find_free_ports(4)
        self.dashboard_url = f"http://127.0.0.1:{dashboard_port}"
        self.gcs_address = f"127.0.0.1:{gcs_port}"
        self.head_node = self._start_node(
            "--head",
            "--num-cpus=0",
            f"--port={gcs_port}",
            f"--dashboard-port={dashboard_port}",
            f"--ray-client-server-port={client_port}",
            f"--metrics-export-port={self.metrics_port}",
        )
        self.worker_nodes = []
        return self

    def add_node(self):
        """Start a worker node, and append its process to `worker_nodes`."""
        self.worker_nodes.append(self._start_node(f"--address={self.gcs_address}", "--num-cpus=1"))

    def _start_node(self, *options):
        node_directory = tempfile.mkdtemp(dir=self.temporary_directory)
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("TFSCALE_")
        }
        environment |= {
            "PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": node_directory,
            # Detect a lost node within seconds.
            "RAY_health_check_period_ms": "500",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "15",
            "RAY_metrics_report_interval_ms": "1000",
        }
        node = ManagedProcess(
            *RAY_COMMAND,
            "start",
            "--block",
            "--node-ip-address=127.0.0.1",
            "--dashboard-agent-listen-port=0",
            "--min-worker-port=0",
            "--max-worker-port=0",
            "--object-store-memory=400000000",
            f"--temp-dir={node_directory}",
            *options,
            cwd=node_directory,
            env=environment,
        )
        self.enter_context(node)
        node.wait_until(lambda: "Ray runtime started" in node.output)
        return node
