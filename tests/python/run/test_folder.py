"""The folder of a `Run`: its options, its lock, damage, signals, and the script's own files."""

import pickle
import signal

import pytest
from scripts import Script

import achar

LOGGING = """
    import csv, json
    log = open("log.csv", MODE)
    writer, total = csv.writer(log), 0
    writer.writerow(["step", "total"])
    run = achar.Run("saved", every_steps=3, rewind_files=["events.txt", "last.json"])
    for epoch in run.loop(range(3)):
        print("epoch", epoch, file=log, flush=True)
        for i in run.loop(range(8)):
            total += i
            writer.writerow([i, total])
            with open("events.txt", "a") as events, open("last.json", "w") as last:
                print(total, file=events), json.dump([total] * i, last)
            tick()
    log.close()
    print([open(name).read() for name in ("log.csv", "events.txt", "last.json")])
    """
COUNTING = """
    total = 0
    run = achar.Run("saved", every_steps=3)
    for epoch in run.loop(range(3)):
        for i in run.loop(range(10)):
            total += i * epoch
            tick()
    print(total)
    """


def steps_in(tmp_path):
    return achar.Checkpoints(tmp_path / "saved").steps()


def test_a_restart_with_a_log_opens_few_of_many_steps(tmp_path):
    source = """
    from achar._io import files
    opened, reader = set(), files.Reader
    files.Reader = lambda path, *rest: opened.add(path) or reader(path, *rest)
    log = open("log.txt", "a")
    run = achar.Run(
        "saved", every_steps=1, keep=99, exclude=["opened"], save_options={"durable": False}
    )
    for i in run.loop(range(30)):
        print(i, file=log)
    print(len(opened))
    """
    script = Script(tmp_path, source)
    script.finish()
    script.edit("range(30)", "range(31)")
    assert int(script.finish()) < 25


@pytest.mark.parametrize("mode", ["'a'", "'w'", "'a', 1"])
def test_each_step_is_logged_once(tmp_path, mode):
    script = Script(tmp_path, LOGGING.replace("MODE", mode))
    script.kill(2)
    script.check()
    cuts = [path.name for path in (tmp_path / "saved" / "set-aside").rglob("*.*")]
    assert "events.txt" in cuts
    assert len(list((tmp_path / "saved" / "files").iterdir())) <= 16


@pytest.mark.parametrize(
    "set_up",
    [
        "logging.basicConfig(filename='log')",
        "logging.getLogger('a.b').addHandler(logging.FileHandler('log', 'w'))",
        "logging.root.addHandler(logging.FileHandler('log', 'w', delay=True))",
        "sys.stdout = open('log', 'w')",
        "sys.stdout = Tee(open('log', 'a'))",
    ],
)
def test_logs_that_no_variable_holds(tmp_path, set_up):
    source = f"""
        import logging, sys
        class Tee:
            def __init__(self, file):
                self.file = file
            def __getattr__(self, name):
                return getattr(self.file, name)
        {set_up}
        say = logging.getLogger("a.b").error if sys.stdout is sys.__stdout__ else print
        for i in achar.Run("saved", every_steps=4).loop(range(30)):
            say(i)
            tick()
        sys.stdout.flush()
        print(open("log").read(), file=sys.__stdout__)
        """
    Script(tmp_path, source).check(kills=2)


def test_a_long_log_is_copied_once(tmp_path):
    script = Script(
        tmp_path, LOGGING.replace("MODE", "'a'").replace("[i, total]", "['x' * 500_000]")
    )
    script.edit("print([open(name).read()", "print([hash(tuple(open(name, 'rb').read()[::997]))")
    script.check()
    copied = sum(path.stat().st_size for path in (tmp_path / "saved" / "files").iterdir())
    assert copied < 2.5 * (tmp_path / "log.csv").stat().st_size


def test_rotation_keeps_the_start_of_the_epoch(tmp_path):
    script = Script(tmp_path, COUNTING.replace("every_steps=3", "every_steps=3, keep=1"))
    script.kill(20)
    assert steps_in(tmp_path) == [10, 18]
    assert script.finish() == "135\n"
    assert steps_in(tmp_path) == [30]


def test_damage_is_passed_over_or_raises(tmp_path):
    script = Script(tmp_path, COUNTING)
    script.kill(20)
    newest = tmp_path / "saved" / "step-000000018.npz"
    newest.write_bytes(newest.read_bytes()[:-100])
    script.may_warn().kill(1)
    assert "step 18 cannot be resumed" in script.stderr and "at step 15" in script.stderr
    (tmp_path / "saved" / "step-000000010.npz").unlink()
    assert "it needs step 10" in script.fail()


def test_resume_never_and_must(tmp_path):
    script = Script(tmp_path, COUNTING.replace("every_steps=3", "every_steps=3, resume='must'"))
    assert "has no checkpoint" in script.fail()
    script.edit("'must'", "'never'")
    script.kill(20)
    assert script.finish() == "135\n" and script.ticks == 30
    assert len(list((tmp_path / "saved" / "set-aside").rglob("*.npz"))) == 4


def test_another_kind_of_checkpoint_is_refused(tmp_path):
    achar.Checkpoints(tmp_path / "saved").save({}, 5)
    assert "was not saved by a Run" in Script(tmp_path, COUNTING).fail()


def test_one_job_holds_the_folder(tmp_path):
    again = "subprocess.run([sys.executable, 'train.py', 'second'], capture_output=True).stderr"
    script = Script(tmp_path, "\n    import subprocess, sys" + COUNTING)
    script.edit("tick()", f"if total == 1 and not sys.argv[1:]: print({again})")
    assert "another job is running" in script.finish()


def test_sigterm_saves_at_the_next_iteration(tmp_path):
    handler = "signal.signal(signal.SIGTERM, lambda *_: print('handled', run.checkpoints.steps()))"
    script = Script(tmp_path, f"\n    import signal; {handler}" + COUNTING)
    assert script.launch(kill_at=14, by=signal.SIGTERM) == -signal.SIGTERM
    assert script.stdout == "handled [10, 12, 14]\n"
    assert script.finish() == "135\n" and script.ticks == 16


def test_timed_saves_and_the_best_metric(tmp_path):
    script = Script(
        tmp_path,
        """
        run = achar.Run("saved", every_seconds=0, keep=2, save_options={"metadata": {"a": 1}})
        for i in run.loop(range(9)):
            run.report(abs(i - 3))
        print(run.checkpoints.steps(), run.checkpoints.best_step())
        print(achar.open(run.checkpoints.path(9)).metadata, achar.load(run.checkpoints.path(4)))
        """,
    )
    assert script.finish() == "[4, 8, 9] 4\n{'a': 1} {'i': 3}\n"


def test_a_percent_sign_in_a_key_is_no_escape(tmp_path):
    script = Script(
        tmp_path,
        """
        import numpy
        sums = {"%41": numpy.zeros(1), "A": numpy.zeros(1)}
        run = achar.Run("saved", every_steps=1)
        for i in run.loop(range(2)):
            sums["%41"] += 1
            sums["A"] += 1
        print(sorted(achar.load(run.checkpoints.path(2))))
        """,
    )
    assert script.finish() == "['i', 'sums.%41', 'sums.A']\n"


def test_a_failed_background_save_raises(tmp_path):
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    script = Script(tmp_path, "\n    import resource" + COUNTING.replace("tick()", limit))
    script.source = (
        f"import sys; sys.stderr = sys.__stderr__ = open('/dev/null', 'w')\n{script.source}"
    )
    assert script.launch() == 1 and script.stdout == ""


def test_a_folder_behind_a_url(tmp_path):
    script = Script(tmp_path, LOGGING.replace("MODE", "'a'"))
    script.edit('"saved"', repr(f"local://{tmp_path}/saved"))
    script.check()


@pytest.mark.parametrize(
    "options",
    [{"every_steps": 0}, {"resume": True}, {"on_change": "new"}, {"save_options": {"grads": 1}}],
)
def test_bad_options_are_named(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        achar.Run(tmp_path / "saved", **options)


def test_making_or_sending_a_run_touches_nothing(tmp_path):
    assert pickle.loads(pickle.dumps(achar.Run(tmp_path / "saved", resume="never"))).step == 0
    assert not list(tmp_path.iterdir())


def test_a_sweep_in_one_process_does_not_get_the_last_result_back(run_script):
    script = """
        import achar
        def train(rate):
            weight = 0
            for _ in achar.Run("saved").loop(range(3)):
                weight += rate
            return weight
        print(train(1), train(1))
        try:
            train(2)
        except achar.LoadError as error:
            print("had finished" in str(error))
    """
    assert run_script(script) == "3 3\nTrue\n"
