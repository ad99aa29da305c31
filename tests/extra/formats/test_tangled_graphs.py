"""Files whose objects refer to each other, by too many paths to name, are read all the same."""

import json
import pickle
import types
import zipfile

import numpy as np
import pytest
import torch

import achar


def weight(i):
    return torch.full((2,), float(i))


def skip_connections(count):
    layers = []
    for i in range(count):
        layers.append({"w": weight(i), "inputs": layers[-2:]})
    return layers


def clique(count):
    agents = [{"w": weight(i)} for i in range(count)]
    for agent in agents:
        agent["peers"] = [other for other in agents if other is not agent]
    return agents


def plain_pickle(obj, path):
    path.write_bytes(pickle.dumps(obj))


@pytest.mark.parametrize("save", [torch.save, achar.save, plain_pickle])
@pytest.mark.parametrize("make", [skip_connections, clique])
def test_each_tensor_has_its_shortest_name(make, save, tmp_path, command):
    graph = make(30)
    save(graph, tmp_path / "a")
    assert [node["w"][0] for node in achar.load(tmp_path / "a")] == list(range(30))
    with achar.open(tmp_path / "a") as archive:
        assert {name: archive[name][0] for name in archive} == {f"{i}.w": i for i in range(30)}

    graph[7]["note"], graph[9]["w"] = "new", weight(-1)
    save(graph, tmp_path / "b")
    done = command("diff", "a", "b")
    assert done.returncode == 1 and "9.w" in done.stdout
    assert command("info", "a").returncode == 0
    output = "c.npz" if save is achar.save else "c.pt"
    done = command("convert", "a", output, "--unwrap", "--dtype=float16", "--exclude=3.w")
    assert done.returncode == 0, done.stderr
    with achar.open(tmp_path / output) as archive:
        assert set(archive) == {f"{i}.w" for i in range(30)} - {"3.w"}
        assert archive["4.w"].dtype == np.float16 and archive["4.w"][0] == 4


def test_diff_sees_a_shared_value_that_was_replaced(tmp_path, command):
    agents = [{"id": i} for i in range(12)]
    for agent in agents:
        agent["peers"] = list(agents)
    achar.save(agents, tmp_path / "a.npz")
    torch.save(agents, tmp_path / "a.pt")
    assert command("diff", "a.npz", "a.pt").returncode == 0
    agents[3]["peers"][5] = {"id": 99}
    achar.save(agents, tmp_path / "b.npz")
    done = command("diff", "a.npz", "b.npz")
    assert done.returncode == 1 and "3.peers.5" in done.stdout


@pytest.mark.parametrize("count", [3, 12])
@pytest.mark.parametrize("node", [dict, types.SimpleNamespace])
def test_diff_sees_a_reference_that_leads_elsewhere(count, node, tmp_path, command):
    def graph(best):
        agents = [node(w=weight(i)) for i in range(count)]  # Only their tensors tell them apart.
        fields = [agent if node is dict else vars(agent) for agent in agents]
        for each in fields:
            each.update(peers=list(agents), best=agents[0])
        fields[-1]["best"] = agents[best]
        return agents

    achar.save(graph(0), tmp_path / "a.npz")
    achar.save(graph(1), tmp_path / "b.npz")
    torch.save(graph(0), tmp_path / "a.pt")
    done = command("diff", "a.npz", "b.npz")
    assert done.returncode == 1 and ".best" in done.stdout
    assert "value" not in command("diff", "a.npz", "a.pt").stdout


@pytest.mark.parametrize("order", [list, reversed])
def test_diff_sees_a_name_that_leads_to_other_tensors(order, tmp_path, command):
    layers = [[weight(i)] for i in range(2)]
    for best in range(2):
        obj = {"layers": layers, "best": [[layers[best]]]}
        achar.save(dict(order(obj.items())), tmp_path / f"{best}.npz")
    done = command("diff", "0.npz", "1.npz")
    assert done.returncode == 1 and "best.0" in done.stdout


def test_diff_compares_a_shared_object_with_a_copy(tmp_path, command):
    def config(rate):
        return types.SimpleNamespace(rates=[rate], options={})

    shared = config(0.1)
    for name, second in ("shared", shared), ("copy", config(0.1)), ("other", config(0.2)):
        achar.save({"first": shared, "second": second}, tmp_path / name)
    assert command("diff", "shared", "copy").returncode == 0
    for names in ("shared", "other"), ("other", "shared"):
        done = command("diff", *names)
        assert done.returncode == 1 and "second" in done.stdout
    assert command("diff", "shared", "other", "--atol=0.5").returncode == 0


def test_diff_takes_lists_that_share_their_rows(tmp_path, command):
    for name, save, last in ("a", achar.save, 2), ("b", torch.save, 2), ("c", achar.save, 3):
        rows = [1, last]
        for _ in range(7):
            rows = [rows] * 50
        save({"rows": rows}, tmp_path / name)
    assert command("diff", "a", "b").returncode == 0
    assert command("diff", "a", "c").returncode == 1


def test_tensors_are_left_out_of_a_deep_chain(tmp_path, command):
    chain = None
    for _ in range(8000):
        chain = {"w": np.ones(1), "next": chain}
    achar.save({"kept": np.ones(1), "chain": chain}, tmp_path / "a.npz")
    done = command("convert", "a.npz", "b.npz", "--exclude=*w")
    assert done.returncode == 0, done.stderr
    assert achar.load(tmp_path / "b.npz", missing="placeholder")["kept"] == 1


def test_modules_that_hold_each_other_fill_a_model(tmp_path):
    def model():
        return torch.nn.ModuleList(torch.nn.Linear(1, 1) for _ in range(12))

    saved, live = model(), model()
    for layer in saved:
        vars(layer).update(parent=saved, peers=list(saved))
    torch.save({"model": saved, "graph": clique(12)}, tmp_path / "a.pt")
    achar.load_into(live, tmp_path / "a.pt", prefix="model")
    torch.testing.assert_close(live.state_dict(), saved.state_dict(), rtol=0, atol=0)


def test_a_module_that_is_shared_many_times_has_all_of_its_names(tmp_path):
    block = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.LayerNorm(1))
    model = torch.nn.Sequential(*[torch.nn.Sequential(*[block] * 20)] * 20)
    torch.save(model, tmp_path / "a.pt")
    assert set(achar.open(tmp_path / "a.pt")) == set(model.state_dict())


class Shared:
    def __init__(self, attributes):
        self.__dict__ = attributes


def test_many_objects_with_one_dict_of_attributes(tmp_path):
    attributes = {f"k{i}": i for i in range(5000)} | {"w": weight(1)}
    torch.save([Shared(attributes) for _ in range(5000)], tmp_path / "a.pt")
    assert list(achar.open(tmp_path / "a.pt")) == ["0.w"]


def test_names_in_a_deep_chain_stay_short(tmp_path, command):
    count, chain = 12_000, None
    for i in range(count):
        chain = types.SimpleNamespace(w=np.full(1, i), next=chain)
    (tmp_path / "a.pkl").write_bytes(achar.pickle.dumps(chain))
    done = command("convert", "a.pkl", "b.safetensors", "--dtype=float16")
    assert done.returncode == 0, done.stderr
    with achar.open(tmp_path / "a.pkl") as archive:
        assert len(archive) == count and max(map(len, archive)) < 1040
        assert archive["next.w"][0] == count - 2
        assert archive[f"~{count - 205}.{'next.' * 204}w"][0] == 0


def test_a_torch_file_may_nest_to_any_depth(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as file:
        nested = pickle.EMPTY_LIST * 100_000 + pickle.APPEND * 99_999 + pickle.STOP
        file.writestr("a/data.pkl", nested)
    node, depth = achar.load(tmp_path / "a.pt"), 1
    while node:
        node, depth = node[0], depth + 1
    assert depth == 100_000


def test_a_long_key_is_not_repeated(tmp_path, command):
    obj = {"p" * 100_000: [weight(i) for i in range(1000)]}
    torch.save(obj, tmp_path / "a.pt")
    assert list(achar.open(tmp_path / "a.pt")) == [f"~1.{i}" for i in range(1000)]
    achar.save(obj, tmp_path / "a.npz")
    done = command("convert", "a.npz", "b.npz", "--unwrap", "--json")
    assert json.loads(done.stdout)["tensors"] == 1000
