"""Makes the same calls, chosen by chance, on a real folder and in a replay, and compares how they end."""

import glob
import os
import random
import shutil
import stat
import sys
from pathlib import Path

import otel_replay

NAMES = ["file", "new", "folder", "folder/file", "folder/new", "folder/deep", "new/deep", "link", "link/file"]


def with_folder(call):
    def act(path, other):
        folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
        try:
            return call(os.path.basename(path), other, folder)
        finally:
            os.close(folder)

    return act


def write(mode):
    def act(path, other):
        with open(path, mode) as file:
            return file.name, file.write(other), file.tell()

    return act


def from_inside(path, _other):
    home = os.getcwd()
    os.chdir(path)
    try:
        return os.path.relpath(os.getcwd(), home), Path("file").write_text("in"), sorted(os.listdir())
    finally:
        os.chdir(home)


CALLS = [
    *map(write, ("w", "a", "x", "r+")),
    from_inside,
    lambda path, _: Path(path).read_text(),
    lambda path, _: Path(path).touch(),
    lambda path, _: os.remove(path),
    lambda path, _: os.mkdir(path),
    lambda path, _: os.makedirs(path),
    lambda path, _: os.rmdir(path),
    lambda path, _: os.truncate(path, 2),
    lambda path, _: os.chmod(path, 0o711),
    lambda path, _: os.stat(path) and (os.utime(path, (5, 5)), os.path.getmtime(path)),
    lambda path, _: sorted(os.listdir(os.fsencode(path))),
    lambda path, _: os.readlink(path),
    lambda path, _: (os.access(path, os.R_OK), os.path.isdir(path), os.path.lexists(path)),
    lambda path, _: os.path.relpath(os.path.realpath(path)),
    lambda path, _: shutil.rmtree(path),
    lambda *_: (sorted(glob.glob("*/*")), sorted(map(str, Path().glob("*/f*")))),
    os.rename,
    os.replace,
    os.symlink,
    shutil.copy2,
    lambda path, other: other.startswith(path) or "link" in path + other or shutil.copytree(path, other),
    lambda path, other: os.path.isfile(path) and not os.path.islink(path) and os.link(path, other),
    with_folder(lambda name, _, folder: os.unlink(name, dir_fd=folder)),
    with_folder(lambda name, other, folder: os.rename(name, other, src_dir_fd=folder)),
    with_folder(lambda name, _, folder: os.close(os.open(name, os.O_WRONLY | os.O_CREAT, dir_fd=folder))),
]


def everything():
    found = {}
    for folder, folders, files in os.walk("."):
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            found[path] = (
                mode,
                path.read_text() if stat.S_ISREG(mode) else path.is_symlink() and path.readlink(),
            )
    return found


def outcomes(seed):
    chance = random.Random(seed)
    for _ in range(40):
        call, *paths = chance.choice(CALLS), chance.choice(NAMES), chance.choice(NAMES)
        try:
            outcome = call(*paths)
        except shutil.Error as error:
            outcome = type(error)
        except OSError as error:
            outcome = type(error), str(error)
        yield call, paths, outcome, everything()


def lay_out(folder):
    os.makedirs(f"{folder}/folder/deep")
    os.chdir(folder)
    for name in ("file", "folder/file", "folder/deep/file"):
        Path(name).write_text(name)
    os.symlink("folder", "link")
    return everything()


if __name__ == "__main__":
    home, seeds = os.getcwd(), int(sys.argv[1]) if sys.argv[1:] else 40
    with otel_replay.record() as run:
        pass
    tape = otel_replay.load(run.trace_id)
    for seed in range(seeds):
        lay_out(f"{home}/real-{seed}")
        real = list(outcomes(seed))
        before = lay_out(f"{home}/replayed-{seed}")
        player = otel_replay.replay(tape)
        player.quiet = True
        with player:
            replayed = list(outcomes(seed))
        for expected, found in zip(real, replayed, strict=True):
            assert found == expected, f"seed {seed}:\n{expected}\n{found}"
        assert everything() == before, seed
    print(seeds, "programs agree")
