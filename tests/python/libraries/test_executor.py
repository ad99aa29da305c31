import pytest


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_it_does_what_the_standard_executor_does(run_script, method):
    run_script(
        """
        import multiprocessing, sys
        import pytest
        import achar

        table, seen = None, []

        def start(size, lock):
            global table
            with lock:
                table = [i * i for i in range(size)]
            seen.append("started")

        def look_up(i):
            return table[i], list(seen)

        class Unloadable:
            def __reduce__(self):
                return int, ("not a number",)

        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            Executor = achar.integrations.futures.ProcessPoolExecutor
            with Executor(1, context, start, (5, context.Lock())) as pool:
                found = pool.map(look_up, [2, 3], chunksize=2)
                assert list(found) == [(4, ["started"]), (9, ["started"])]
                assert pool.submit(lambda fn, self: fn + self, fn=1, self=2).result() == 3

                ours, theirs = context.Pipe()
                pool.submit(lambda end: end.send("hello"), theirs).result()
                assert ours.recv() == "hello"

                error = pool.submit(look_up, 9).exception()
                assert type(error) is IndexError and not vars(error)
                assert "return table[i], list(seen)" in str(error.__cause__)

                # A task that cannot go, arrive or come back fails alone.
                with pytest.raises(achar.SaveError, match="generator"):
                    pool.submit(list, (i for i in ())).result()
                with pytest.raises(ValueError, match="not a number"):
                    pool.submit(print, Unloadable()).result()
                with pytest.raises(achar.SaveError, match="generator"):
                    pool.submit(lambda: (i for i in ())).result()
                assert pool.submit(lambda n: lambda: n, 4).result()() == 4
        """,
        method,
    )
