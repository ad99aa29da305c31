"""Unzips a checkpoint and zips it again, in the ways that people do."""

import shutil
import zipfile
from types import SimpleNamespace


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zip_members(file, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def reversed_and_stored(old, new):
    zip_members(new, dict(reversed(members_of(old).items())), zipfile.ZIP_STORED)


def from_its_folder(old, new):
    shutil.unpack_archive(old, new.parent / "unzipped", "zip")
    shutil.move(shutil.make_archive(new, "zip", new.parent / "unzipped"), new)


def by_finder(old, new):
    members = {"my model/": b"", "my model/.DS_Store": b"\0\0\0\1Bud1", "__MACOSX/": b""}
    for name, data in sorted(members_of(old).items()):
        folder, _, file = f"my model/{name}".rpartition("/")
        members |= {f"{folder}/{file}": data, f"__MACOSX/{folder}/._{file}": b"\0\5\26\7"}
    with new.open("wb") as file:  # Unable to seek, zipfile writes data descriptors, as Finder does.
        zip_members(SimpleNamespace(write=file.write, flush=file.flush), members)


def by_jar(old, new):
    own = {"META-INF/": b"", "META-INF/MANIFEST.MF": b"Manifest-Version: 1.0\r\n"}
    zip_members(new, own | members_of(old))


WAYS = [reversed_and_stored, from_its_folder, by_finder, by_jar]
