"""Runs SeaweedFS, an S3-compatible server, on loopback. Its `weed` has to be on PATH."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

KEY = "dummy"
"""The access key and the secret of the administrator."""

ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_DEFAULT_REGION": "us-east-1",
    "no_proxy": "127.0.0.1",
}
"""Keeps a client from asking anything else than its endpoint."""


def options_for(port: int, key: str = KEY) -> dict[str, str]:
    """The options of s3fs."""
    return {"endpoint_url": f"http://127.0.0.1:{port}", "key": key, "secret": key}


@contextmanager
def running(folder: Path, **other_keys: list[str]) -> Iterator[int]:
    """Yields the port. Each other key comes with the actions that it is allowed."""
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": key}], "actions": actions}
        for key, actions in {KEY: ["Admin"], **other_keys}.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    services = ("master", "volume", "filer", "s3")
    flags = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    ports = dict(zip(flags, _free_ports(len(flags)), strict=True))
    command = [
        *("weed", "server", "-s3", "-dir=.", "-s3.config=s3.json"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *("-master.peers=none", "-volume.max=100", "-volume.minFreeSpace=0"),
        *(f"-{flag}={port}" for flag, port in ports.items()),
    ]
    with (
        open(folder / "log", "wb") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not _answers(ports["s3.port"]):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError((folder / "log").read_text())
                time.sleep(0.1)
            yield ports["s3.port"]
        finally:
            server.kill()


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
