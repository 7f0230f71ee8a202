"""A real Dask scheduler and two worker processes, on loopback."""

import contextlib

from tests.support.commands import free_port, start


@contextlib.contextmanager
def dask_cluster():
    from distributed import Client

    address, quiet = f"tcp://127.0.0.1:{free_port()}", ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    cluster = [start("distributed.cli.dask_scheduler", f"--host={address}", *quiet)]
    cluster += [
        start("distributed.cli.dask_worker", address, "--host=127.0.0.1", "--no-nanny", *quiet) for _ in range(2)
    ]
    try:
        with Client(address, timeout=200) as client:
            client.wait_for_workers(2, timeout=200)
            yield client, address
    finally:
        for process in cluster:
            process.kill()
