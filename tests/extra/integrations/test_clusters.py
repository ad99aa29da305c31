from worker_tasks import script


def test_dask(run_script):
    run_script(
        script("""
        import json, subprocess, sys, time
        import dask, dask.array, distributed, pytest, torch
        from distributed.protocol import serialize

        def start(role, *options):
            common = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
            command = f"-m distributed.cli.dask_{role} {common} --scheduler-file scheduler.json"
            return subprocess.Popen([sys.executable, *command.split(), *options])

        achar.integrations.dask.enable()
        servers = [start("scheduler", "--port", "0")]
        servers += [start("worker", "--no-nanny", "--nthreads", "1") for _ in range(2)]
        try:
            with distributed.Client(scheduler_file="scheduler.json", timeout=200) as client:
                client.wait_for_workers(2)
                first, second = client.nthreads()

                def call(function, *arguments):
                    return client.submit(function, *arguments, workers=first).result()

                check_tasks(call)

                # From one worker to the other, and by the other ways to hand out work.
                made = client.submit(lambda: Report(1, threading.Lock()), workers=first)
                assert client.submit(lambda report: report.pid, made, workers=second).result() == 1
                lock = threading.Lock()
                assert client.run(lambda: lock.locked()) == {first: False, second: False}
                assert dask.delayed(lambda: lock.locked())().compute() is False
                with dask.config.set({"tokenize.ensure-deterministic": True}):
                    doubled = dask.array.ones(4, chunks=2).map_blocks(lambda x: lock and x * 2)
                assert doubled.sum().compute() == 8

                tied = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
                tied[1].weight = tied[0].weight
                assert call(lambda m: m[0].weight is m[1].weight, client.scatter(tied, first))

                def backward(weight):
                    return weight.sum().backward() or weight

                assert call(backward, torch.ones(1, requires_grad=True)).grad == 1

                # Dask has had tblib register a reducer for every exception.
                error = SyntaxError("invalid syntax", ("config.py", 7, 1, "x =="))
                achar.save(error, "error.npz")
                copies = call(lambda: error), achar.load("error.npz", trust=True)
                assert [str(copy) for copy in copies] == [str(error)] * 2

                header, frames = serialize(Report(np.ones(50_000), torch.ones(50_000)))
                assert len(frames[0]) < 10_000
                assert [memoryview(frame).nbytes for frame in frames[1:]] == [400_000, 200_000]

                with pytest.raises(TypeError) as refusal:
                    call(list, (i for i in ()))
                assert "generator" in str(refusal.value.__cause__)

                achar.integrations.dask.disable()
                assert call(abs, -1) == 1
                assert refuses_cudnn(call)
        finally:
            for server in servers:
                server.kill()
                server.wait()
        """)
    )


def test_ray(run_script, tmp_path):
    run_script(
        script("""
        import tempfile
        import ray, ray._private.node, torch

        # Even without a dashboard, this server would ask the clouds' metadata services where it is.
        ray._private.node.Node.start_api_server = lambda *arguments, **options: None

        def call(function, *arguments):
            return ray.get(ray.remote(lambda f, *rest: f(*rest)).remote(function, *arguments))

        # A socket's path has to be short.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ray.init(
            address="local",
            num_cpus=1,
            include_dashboard=False,
            object_store_memory=100_000_000,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        ):
            achar.integrations.ray.enable()
            check_tasks(call)

            @ray.remote
            def direct():
                return torch.backends.cudnn.enabled

            assert ray.get(direct.remote()) is True

            # An array in a buffer of its own is a read-only view of the object store.
            stored = ray.put(Report(np.arange(100_000), threading.Lock()))
            array = ray.get(stored).pid
            assert not array.flags.writeable and np.shares_memory(array, ray.get(stored).pid)
            assert call(lambda refs: ray.get(refs[0]).pid.sum(), [stored]) == array.sum()

            class Custom:
                pass

            ray.util.register_serializer(Custom, serializer=lambda _: 5, deserializer=str)
            assert ray.get(ray.put(Custom())) == "5"

            lock = threading.Lock()

            @ray.remote(num_cpus=0)
            class Counter:
                count = 0

                def add(self, amount):
                    with lock:
                        self.count += amount
                    return Report(self.count, lock)

            counter = Counter.remote()
            ray.get(counter.add.remote(1))
            assert call(lambda actor: ray.get(actor.add.remote(2)).pid, counter) == 3

            achar.integrations.ray.disable()
            assert call(abs, -1) == 1
            assert refuses_cudnn(call)
        """),
        env={
            "HOME": str(tmp_path),
            # Keeps Ray on loopback, where it would look for a route to a public address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
        },
    )
