"""Every place in an iterable is found again by a new process."""

from resuming import check_resumes


def test_sequences_and_their_wrappers(run_script):
    check_resumes(
        run_script,
        """
        from tqdm import tqdm
        from tqdm.auto import tqdm as auto

        class Noisy:
            def __getitem__(self, index):
                return range(5)[index] + random.random()

        CASES = {
            "range": lambda: range(3, 20, 4),
            "empty": lambda: [],
            "list": lambda: [[1], "b", None, 2.5],
            "array": lambda: np.arange(12).reshape(4, 3),
            "text": lambda: "café",
            "indexable": Noisy,
            "enumerate": lambda: enumerate(enumerate((5, 6, 7)), 1),
            "bar": lambda: tqdm(range(4)),
            "bars": lambda: enumerate(auto(enumerate(tqdm([4, 5, 6], disable=True)))),
        }
        """,
    )


def test_iterables_that_are_replayed(run_script, tmp_path):
    (tmp_path / "lines.txt").write_text("a\nb\nc\n")
    check_resumes(
        run_script,
        """
        from itertools import count, cycle, islice
        from tqdm import tqdm

        shared = [np.random.default_rng()]

        def walk(draw):
            level = 0
            for at in range(6):
                level += draw() if at % 3 else 1
                yield level

        class Shuffled:
            def __iter__(self):
                return iter(random.sample(range(6), 6))

        CASES = {
            "random": lambda: walk(random.random),
            "gaussian": lambda: walk(np.random.randn),
            "shared": lambda: walk(lambda: eval("shared")[0].random()),
            "own": lambda: walk(random.Random().random),
            "eager": Shuffled,
            "zip": lambda: zip(count(), islice(cycle("ab"), 5), walk(random.random)),
            "wrapped": lambda: enumerate(tqdm(walk(np.random.rand))),
            "file": lambda: open("lines.txt"),
            "dict": lambda: {"a": 1, "b": 2}.items(),
        }
        """,
    )


def test_iterables_with_a_state_dict(run_script):
    check_resumes(
        run_script,
        """
        class Exact:
            at = 0

            def state_dict(self):
                return {"at": self.at}

            def load_state_dict(self, state):
                self.at = state["at"]

            def __iter__(self):
                while self.at < 6:
                    self.at += 1
                    yield self.at + random.random()

        class Lagging(Exact):
            def __iter__(self):
                while self.at < 6:
                    yield self.at + random.random()
                    self.at += 1

        class Forgetful(Exact):
            def __iter__(self):
                for self.at in range(6):
                    yield self.at

        class Buffered(Exact):
            def __iter__(self):
                while self.at < 6:
                    first = self.at
                    self.at += 1 if self.at < 2 else 4
                    yield from range(first, self.at)

        class Own(Exact):
            def __iter__(self):
                return self

            def __next__(self):
                if self.at == 6:
                    raise StopIteration
                self.at += 1
                return self.at

        CASES = {cls.__name__: cls for cls in (Exact, Lagging, Forgetful, Buffered, Own)}
        CASES["enumerate"] = lambda: enumerate(Exact())
        """,
    )
