"""Past the first arrays, a `Run` keeps small ones inside its pickle. Nothing about them changes."""

# ruff: noqa: E501

import pytest
from scripts import Script, torch_starter

import achar


@pytest.fixture(scope="module")
def start():
    yield from torch_starter()


FEW_NAMES = """
    import sys
    achar.Run("saved")
    if "achar._state.inlining" in sys.modules:
        sys.modules["achar._state.inlining"]._MOST_NAMED = 2
"""
FORMS = """
    import collections, pickle, numpy as np

    class Tagged(np.ndarray): pass

    def locked(array):
        array.flags.writeable = False
        return array

    def transition(at):
        grid, memory = np.arange(6.0).reshape(2, 3) + at, bytearray(range(at, at + 16))
        late, twice = np.arange(3), bytearray(8)
        return (
            *(np.full(2, at, code) for code in (*"?bBhiIlqQefdFD", ">f4", ">i8", "U3", "M8[s]", "O")),
            *(np.dtype(code).type(at) for code in "?bBhiIlqQefdFD"),
            *(np.array(at), np.zeros((0, 2)), np.asfortranarray(grid), grid[:1].copy("F")),
            *(np.ones(2, np.dtype("f4", metadata={"unit": "m"})), np.ones(2).view(Tagged)),
            *(locked(grid.copy()), pickle.loads(pickle.dumps(grid, 5)), np.frombuffer(bytes(8))),
            *(grid[::-1, 1], grid, grid.T, grid[None], locked(grid[0]), grid.view(np.int32)[1, 1:]),
            *(np.broadcast_to(grid[0], (4, 3)), late[1:], locked(late), table[at % 3]),
            *(np.frombuffer(twice, "u1"), np.frombuffer(twice, "i2")),
            *(np.frombuffer(memory, "u1", 8), np.frombuffer(memory, "u1", 8, 4)),
        )

    def facts(item, others):
        if not isinstance(item, np.ndarray):
            return type(item), item
        shares = [isinstance(other, np.ndarray) and np.shares_memory(item, other) for other in others]
        layout = item.dtype.str, item.dtype.type, item.dtype.metadata, item.shape
        strides = item.strides if item.size and item.dtype.kind in "biufc" else None
        return type(item), layout, strides, item.flags.writeable, item.tolist(), shares

    table, first, buffer = np.zeros((3, 2)), [], collections.deque(maxlen=4)
    for at in achar.Run("saved", every_steps=1).loop(range(12)):
        first[:] = np.ones(1), np.ones(2)
        made = transition(at)
        buffer.append((made, buffer[-1][0][0] if buffer else None))
        del made
        tick()
        print([[facts(item, (*items, table)) for item in items] for items, _ in buffer], file=open("seen", "a"))
        assert all(new[1] is old[0][0] for old, new in zip(buffer, list(buffer)[1:]))
    print(sorted(set(open("seen"))))
"""


def test_every_form_is_restored_again_and_again(tmp_path):
    Script(tmp_path, FEW_NAMES + FORMS).check(kills=2)


FILLED_FIRST = """
    import collections, numpy as np
    buffer = collections.deque(((np.full(2, at), np.float32(at)) for at in range(2100)), 2100)
    examples = [(np.full(2, at), np.int8(1)) for at in range(2100)]
    for at in achar.Run("saved", every_steps=2).loop(range(9)):
        if at == 1:
            buffer[1000][0][1] = -1
        if at > 2:
            buffer.append((np.full(2, -at), np.float32(at)))
        tick()
    print(sum(array.sum() + number for array, number in buffer))
"""


@pytest.mark.parametrize("tick", [3, 7])
def test_a_buffer_that_the_set_up_filled(tmp_path, tick):
    script = Script(tmp_path, FILLED_FIRST)
    expected = script.without_achar()
    script.kill(tick)
    script.edit("np.int8(1)", "np.int8(at != 1000)")
    assert script.launch() and "the data in examples is different" in script.stderr
    script.edit("np.int8(at != 1000)", "np.int8(1)")
    assert script.finish() == expected


WITH_TENSORS = """
    import numpy as np, torch
    buffer = []
    for at in achar.Run("saved", every_steps=1).loop(range(9)):
        own, tensor, large = np.zeros(2), torch.zeros(3), torch.zeros(20_000)
        buffer.append((own, torch.from_numpy(own), tensor, tensor.numpy(), large, large[5:7].numpy()))
        buffer.append((torch.ones(1), np.ones(1), np.ones(1), torch.ones(1), torch.ones(1), np.ones(1)))
        del own, tensor, large
        for items in buffer:
            for item in items[::2]:
                item += 1
        del items, item
        tick()
    print([[item.tolist() for item in items[1::2]] for items in buffer])
"""


def test_arrays_and_tensors_go_on_sharing_memory(tmp_path, start):
    script = Script(tmp_path, FEW_NAMES + WITH_TENSORS, start)
    script.kill(5)
    resumed = script.finish()
    assert script.ticks == 5 and resumed == script.without_achar()


VIEWS = """
    import numpy as np, torch
    corpus, buffer = [], []
    for at in achar.Run("saved", every_steps=1, exclude="corpus").loop(range(5)):
        corpus.append(np.arange(1e6))
        buffer.append((corpus[-1][7:9],))
        small, large, tensor = np.zeros((310, 2), "f4"), np.zeros((300, 40), order="F"), torch.zeros(310, 60)
        buffer += [(small[i : i + 4], large[i, ::-9], large[:, 0], tensor[i : i + 2, 3]) for i in range(300)]
        buffer.append((tensor.numpy(),))
        del small, large, tensor
        for items in buffer:
            for item in items:
                item += 1
        del items, item
        tick()
    print([[float(item.sum()) for item in items] for items in buffer])
"""


def test_many_views_of_a_block_refer_to_one_entry(tmp_path, start):
    script = Script(tmp_path, FEW_NAMES + VIEWS, start)
    expected = script.without_achar()
    script.kill(3), script.kill(2)
    assert script.finish() == expected
    newest = max((tmp_path / "saved").glob("step-*.npz"))
    with achar.open(newest) as archive:
        assert len(archive) < 1000, "the buffer has 6,000 views"
    assert newest.stat().st_size < 4_000_000, "the corpus was stored for the sake of five views"
