"""Runs the quick GPU tests on a stand-in device, which needs a process of its own."""

from device_samples import run_on_stand_in


def test_the_quick_gpu_tests():
    run_on_stand_in("not slow")
