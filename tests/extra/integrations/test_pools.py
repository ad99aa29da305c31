from worker_tasks import script


def test_joblib(run_script):
    run_script(
        script("""
        import joblib

        def call(function, *arguments):
            return joblib.Parallel(2)([joblib.delayed(function)(*arguments)])[0]

        achar.integrations.joblib.enable()
        achar.integrations.joblib.enable()
        check_tasks(call)
        large = np.arange(1 << 20)
        assert call(lambda a: (type(a), a.sum()), large) == (np.memmap, large.sum())

        achar.integrations.joblib.disable()
        assert refuses_cudnn(call)
        """)
    )


def test_executor(run_script):
    run_script(
        script("""
        import multiprocessing, torch

        spawn = multiprocessing.get_context("spawn")
        with achar.integrations.futures.ProcessPoolExecutor(1, spawn) as pool:
            check_tasks(lambda *call: pool.submit(*call).result())

            shared, private = torch.zeros(2).share_memory_(), torch.zeros(2)
            pool.submit(lambda *both: [t.add_(1) for t in both] and None, shared, private).result()
            assert shared.sum() == 2 and private.sum() == 0 and not private.is_shared()
        """)
    )


def test_wrap_in_a_plain_pool(run_script):
    run_script(
        script("""
        import multiprocessing

        with multiprocessing.get_context("spawn").Pool(1) as pool:
            check_tasks(lambda f, *args: pool.apply(achar.wrap(f), tuple(map(achar.wrap, args))))
        """)
    )
