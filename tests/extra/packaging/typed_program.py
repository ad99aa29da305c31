"""A user's program for mypy. Each `type: ignore` marks a mistake that it has to report."""

import asyncio
import gzip
import io
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self, TypeVar, assert_type

import achar
from achar.integrations.futures import ProcessPoolExecutor

T = TypeVar("T")
cache = achar.cache(Path("results"), max_bytes=10**9, ignore=["verbose"])


@cache
def scale(x: float, by: int = 2) -> float:
    return x * by


@cache
async def fetch(name: str) -> bytes:
    return name.encode()


class Model:
    @cache
    def predict(self, x: int) -> str:
        return str(x)

    @classmethod
    @cache
    def default(cls, size: int) -> "Model":
        return cls()

    @staticmethod
    @cache
    def count(text: str) -> int:
        return len(text)

    @property
    @cache
    def size(self) -> int:
        return 1

    @classmethod
    @cache
    def fit(cls, size: int) -> Self:
        return cls()

    @cache
    def first(self, items: list[T]) -> T:
        return items[0]

    @cache
    def by_position(self, x: int, /) -> int:
        return x

    @staticmethod
    @cache
    def describe(anything: object) -> str:
        return repr(anything)


class Larger(Model):
    @cache
    def predict(self, x: int) -> str:
        return super().predict(2 * x)


@cache
def forward(*args: Any, **keywords: Any) -> int:
    return len(args)


@cache
def build(cls: type[Model], size: int) -> Model:
    return cls.default(size)


def cached_calls(model: Larger) -> None:
    assert_type(scale(1.0, by=3), float)
    assert_type(list(map(scale, [1.0])), list[float])
    assert_type(scale.explain(1.0), list[str])
    assert_type(scale.entries()[0].size, int)
    assert_type(scale.__name__, str)
    assert_type(asyncio.run(fetch("a")), bytes)
    assert_type(model.predict(x=1), str)
    assert_type(Model.predict(model, 1), str)
    assert_type(model.predict.explain(model, 1), list[str])
    assert_type(Larger.default(1), Model)
    assert_type(model.default(1), Model)
    assert_type(model.count("a") + Model.count("a") + model.size, int)
    assert_type(model.first([1]) + model.by_position(1) + forward(), int)
    assert_type(model.describe(1) + scale.__qualname__, str)
    assert_type(build(Model, 1), Model)
    Larger.fit(1).predict(1)
    scale.__wrapped__(1.0)
    model.predict.clear()

    scale("a")  # type: ignore[arg-type]
    model.predict("a")  # type: ignore[arg-type]
    model.predict(1, 2)  # type: ignore[call-arg]
    Model.default("a")  # type: ignore[arg-type]
    Model.count(1)  # type: ignore[arg-type]
    achar.cache("results", maxbytes=1)  # type: ignore[call-arg]


def files(obj: object) -> None:
    achar.save(obj, Path("a.npz"), compress="floats", metadata={"a": 1})
    achar.save(obj, io.BytesIO())
    achar.save_async(obj, "a.npz", durable=False).result()
    with gzip.open("a.npz.gz") as file:
        achar.load(file, trust=["sklearn.*", Model])
    with achar.open("a.npz", framework="torch") as archive:
        archive.slice("weight")[:2]
    assert_type(achar.save_session("a.npz", exclude=["data"], compress=True), dict[str, str])
    assert_type(achar.load_session("a.npz", names=["a"], trust=True), list[str])

    achar.save(obj, "a.npz", compress="float")  # type: ignore[arg-type]
    achar.save_async(obj, "a.npz", durabel=False)  # type: ignore[call-arg]
    achar.save_session("a.npz", compres=True)  # type: ignore[call-arg]
    achar.load_session("a.npz", trusted=True)  # type: ignore[call-arg]
    achar.lod("a.npz")  # type: ignore[attr-defined]


def checkpoints(obj: object, in_background: bool) -> None:
    store = achar.Checkpoints("run", keep=None, best="max")
    store.save(obj, 1, metric=0.5, background=True, compress=True).result()
    store.save(obj, 1, rewind=True)
    assert_type(store.save(obj, 1, background=in_background), Future[None] | None)
    store.save_if_signalled(obj, 1, metric=0.5, background=True, durable=False)
    obj, step = store.resume(trust=True, missing="placeholder") or (obj, 0)
    assert_type(store.restore(obj, step, device="cpu"), int | None)

    store.save(obj, 1).result()  # type: ignore[union-attr]
    store.save(obj, 1, backgrond=True)  # type: ignore[call-overload]
    store.save_if_signalled(obj, 1, metrik=0.5)  # type: ignore[call-arg]
    store.resume(trusted=True)  # type: ignore[call-arg]
    store.resume(code="mine")  # type: ignore[arg-type]
    store.restore(obj, missing="placeholder")  # type: ignore[call-arg]


def loops() -> None:
    run = achar.Run("run", every_steps=10, save_options={"compress": True})
    for word in run.loop(["a"]):
        assert_type(word, str)
    assert_type(len(run.loop(range(3))), int)
    assert_type(run.stream(range(3)), Iterator[int])
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
        assert_type(pool.submit(scale, 1.0).result(), float)

    achar.Run("run", every_step=10)  # type: ignore[call-arg]
    achar.Run("run", resume="always")  # type: ignore[arg-type]
    ProcessPoolExecutor(workers=2)  # type: ignore[call-arg]
