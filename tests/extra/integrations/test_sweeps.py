"""A task sees the script as it was at submission, whatever its worker has run or is running."""

from worker_sweeps import script


def test_joblib(run_script):
    definitions = """
        table = None

        def start():
            global table
            table = Model()
    """
    body = """
        import os, pathlib, cloudpickle, joblib

        # cloudpickle writes to a class that comes back, here with copies of `dataclasses.MISSING`.
        @dataclasses.dataclass
        class Returned:
            items: list = dataclasses.field(default_factory=list)

        cloudpickle.loads(cloudpickle.dumps(Returned))
        achar.integrations.joblib.enable()
        with joblib.Parallel(2, initializer=start) as parallel:

            def submit(task, *arguments):
                (result,) = parallel([joblib.delayed(task)(*arguments)])
                return lambda: result

            sweep(submit, "joblib", 25)
            assert submit(lambda: type(table) is Model and table.read())() == Model().read()

            assert submit(Returned)() == Returned()

            os.mkdir("unseen"), sys.path.append("unseen")
            pathlib.Path("unseen/features.py").write_text("def double(x): return 2 * x")
            import features
            cloudpickle.register_pickle_by_value(features)
            assert submit(features.double, 4)() == 8
    """
    run_script(script(body, definitions))


def test_dask(run_script):
    definitions = """
        import distributed, unittest.mock

        class Diverged(Exception):
            pass

        def overlap(model, sample, value, others):
            first = write(model, sample, value)
            distributed.Event(f"at {value}").set()
            assert all(distributed.Event(f"at {other}").wait(60) for other in others)
            assert read(model, sample) == first
            return first

        def fail():
            raise Diverged(RATE) from KeyError("cause")

        async def read_async(model, sample):
            return read(model, sample)

        def meet(name, value):
            distributed.Event(f"{name} {value}").set()
            assert all(distributed.Event(f"{name} {other}").wait(60) for other in (1, 2))

        def convert(frame, value, name):
            Split.seen_by = value
            meet(name, value)
            with distributed.worker_client() as client:
                fetched = client.submit(Split, 1, pure=False).result()
            return frame.assign(is_ours=frame.split.map(lambda one: one is fetched is Split.TRAIN))

        def compare_with_kept(value):
            meet("kept", value)
            return sys.sample == Sample(Split.TRAIN, 0)

        class Limits:
            most = 0

        def patch(value):
            with unittest.mock.patch.object(Limits, "most", value):
                meet("patched", value)
                most = Limits.most
                meet("read", value)
            return most

        def reload():
            import io
            achar.save(Tally(), file := io.BytesIO())
            file.seek(0)
            return type(achar.load(file, trust=True)) is Tally

        class Tally:
            count = 0

            def add(self, sample):
                Tally.count += sample.split is Split.TRAIN
                return Tally.count
    """
    body = """
        import pandas, pytest

        # Workers in this process would look for a route to a public address, to name themselves.
        distributed.utils._get_ip = lambda *arguments, **options: "127.0.0.1"
        achar.integrations.dask.enable()
        for processes in (True, False):
            options = {"host": "127.0.0.1"} if processes else {}
            options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
            options["worker_dashboard_address"] = None if processes else "127.0.0.1:0"
            options |= {"n_workers": 0, "threads_per_worker": 3, "processes": processes}
            cluster = distributed.LocalCluster(dashboard_address=None, **options)
            with cluster, distributed.Client(cluster) as client:

                def submit(*call):
                    return client.submit(*call, pure=False).result

                sample = Sample(Split.TRAIN, 0)
                waiting, expected = submit(read, Model(), sample), read(Model(), sample)
                RATE += 1
                cluster.scale(1)
                assert waiting() == expected

                kept = client.submit(Model)
                sweep(submit, f"dask {processes}", 25, kept)

                values = 1, 2, 3
                running = [submit(overlap, kept, sample, value, values) for value in values]
                for value, result in zip(values, running):
                    assert result() == locally(write, Model(), sample, value)
                assert submit(read_async, kept, sample)() == read(Model(), sample)

                with pytest.raises(Diverged) as caught:
                    submit(fail)()
                assert caught.value.args == (RATE,) and type(caught.value.__cause__) is KeyError

                frame = client.submit(lambda: pandas.DataFrame({"split": list(Split)}))
                for result in [submit(convert, frame, one, f"{processes}") for one in (1, 2)]:
                    assert result().values.tolist() == [[Split.TRAIN, True], [Split.TEST, False]]

                if processes:
                    assert [one() for one in (submit(patch, 1), submit(patch, 2))] == [1, 2]
                    assert submit(reload)()
                    submit(lambda: setattr(sys, "sample", Sample(Split.TRAIN, 0)))()
                    assert all([one() for one in [submit(compare_with_kept, n) for n in (1, 2)]])

                    submit(lambda: setattr(sys, "kept", Model()))()
                    Model.width += 1
                    found = submit(lambda: (type(sys.kept), sys.kept.width, Model))()
                    assert found == (Model, Model.width, Model)
                    assert submit(lambda: type(sys.kept) is Model)()
                    Model.width += 1
                    assert submit(lambda m: m.width, client.scatter(Model()))() == Model.width

                actor = client.submit(Tally, actor=True).result()
                assert actor.add(sample).result() == 1
                submit(lambda: Tally.count)()
                assert actor.add(sample).result() == 2
    """
    run_script(script(body, definitions))


def test_ray(run_script, tmp_path):
    body = """
        import socket, subprocess, tempfile
        import pytest, ray, ray._private.node

        # Even without a dashboard, this server would ask the clouds' metadata services where it is.
        ray._private.node.Node.start_api_server = lambda *arguments, **options: None
        achar.integrations.ray.enable()
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ray.init(
            address="local",
            num_cpus=1,
            include_dashboard=False,
            object_store_memory=100_000_000,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        ):
            remotes = {task: ray.remote(task) for task in (read, read_unnamed, write)}

            def submit(task, *arguments):
                reference = remotes[task].remote(*arguments)
                return lambda: ray.get(reference)

            sweep(submit, "ray", 40, ray.put(Model()))
            with pytest.raises(TypeError, match="sample"):
                remotes[read].remote(1)

            @ray.remote
            def tied(model, first, holder, *, second, third):
                TABLE["array"][0] = 1
                same = holder[0] is model, holder[1] is TABLE
                return same, first, second, third.flags.writeable

            model, TABLE["array"] = Model(), np.zeros(50_000)
            keywords = {"second": ray.put(2), "third": np.zeros(50_000)}
            found = ray.get(tied.remote(model, ray.put(1), [model, TABLE], **keywords))
            assert found == ((True, True), 1, 2, False), found

            @ray.remote
            def countdown(n):
                yield n + RATE

            assert [ray.get(one) for one in countdown.remote(1)] == [1 + RATE]

            @ray.remote(num_cpus=0)
            def factorial(n):
                return n * ray.get(factorial.remote(n - 1)) if n > 1 else RATE

            assert ray.get(factorial.remote(2)) == 2 * RATE

            @ray.remote(num_cpus=0)
            class Keeper:
                def __init__(self):
                    global RATE
                    self.width, self.model, RATE = Model.width, Model(), "the actor's"

                def compare(self, model):
                    return type(model) is type(self.model), model.read()[0], self.width, model.width

            Model.read = lambda self: [RATE]
            for Model.width in (1, 2):
                keeper, first = Keeper.remote(), Model.width
                for Model.width in (first, 7):
                    found = ray.get(keeper.compare.remote(Model()))
                    assert found == (True, "the actor's", first, Model.width), found

            # The server of Ray's client mode, in this process.
            from ray.util.client.server.server import serve

            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            server = serve("127.0.0.1", port)
            client = f'''if True:
                import achar, ray
                achar.integrations.ray.enable()
                ray.init("ray://127.0.0.1:{port}")
                class Box:
                    def get(self): return 5
                double = ray.remote(lambda box: (2 * box.get(), box))
                value, box = ray.get(double.options(num_cpus=0).remote(ray.put(Box())))
                assert (value, type(box)) == (10, Box), (value, box)
                assert ray.cloudpickle.loads(ray.cloudpickle.dumps(lambda: 3))() == 3
                assert ray.get(ray.remote(Box).options(num_cpus=0).remote().get.remote()) == 5
            '''
            subprocess.run([sys.executable, "-c", client], check=True, timeout=200)
            server.stop(0)
    """
    run_script(
        script(body),
        env={
            "HOME": str(tmp_path),
            # Keeps Ray on loopback, where it would look for a route to a public address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
        },
    )
