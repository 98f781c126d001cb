"""Finds whether the writer of a tf.data cache is alive or dead, where that can be known.

TensorFlow's lockfile holds only a time. The evidence is the temporary data file, which a writer
keeps open from a shard's first element to its last.
"""

import contextlib
import os
import signal
import stat
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from feedbench.cache.ownership import OwnedFile

Liveness = Literal["alive", "dead", "unknown"]

# Only on these does this machine's kernel see everyone who has a file open.
_LOCAL_FILESYSTEMS = {
    *("bcachefs", "btrfs", "exfat", "ext2", "ext3", "ext4", "f2fs", "jfs", "ntfs3", "overlay"),
    *("ramfs", "tmpfs", "vfat", "xfs", "zfs"),
}
_NFS_EXPORTS = Path("/proc/fs/nfs/exports")


class Writer(NamedTuple):
    liveness: Liveness
    reason: str
    pid: int | None = None


def find_writer(files: list[OwnedFile]) -> Writer:
    """Returns one verdict for a whole cache, since its writer keeps the lock of every shard."""
    import fcntl  # Windows has none, and opening a result needs this module there too

    if not hasattr(fcntl, "F_SETLEASE"):
        return Writer("unknown", "only Linux can say whether its files are in use")
    if (pid := _process_writing([file.path for file in files])) is not None:
        return Writer("alive", f"process {pid} has the cache open for writing", pid)
    if sharing := _shared_with_other_machines(files[0].path.parent):
        return Writer("unknown", f"{sharing}, so the writer may be on another machine")
    try:
        if any(_is_open_for_writing(file.path) for file in files if file.temporary):
            return Writer("alive", "a process of another user or container is writing the cache")
    except PermissionError:
        return Writer("unknown", "only the files' owner, or root, can see whether they are in use")
    except OSError as error:
        return Writer("unknown", f"cannot ask whether its files are in use ({error.strerror})")

    newest = max(files, key=lambda file: (file.modified, file.shard or 0))
    last_shard = [file for file in files if file.shard == newest.shard and file.kind != "lockfile"]
    if not last_shard:
        return Writer("unknown", "the lock has no data file beside it to show a writer's activity")
    if not all(file.temporary for file in last_shard):
        return Writer("unknown", "its last shard is finished, and a writer then keeps no file open")
    return Writer("dead", "no process has its unfinished data file open")


def _process_writing(paths: list[Path]) -> int | None:
    by_name = {path.name: path for path in paths}
    for pid in psutil.pids():
        try:
            descriptors = list(Path(f"/proc/{pid}/fd").iterdir())
        except OSError:  # it has ended, or it is another user's
            continue
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                # By name first: a stat of someone's file on a dead network mount would hang.
                path = by_name.get(descriptor.readlink().name)
                if path and descriptor.lstat().st_mode & stat.S_IWUSR and descriptor.samefile(path):
                    return pid
    return None


def _is_open_for_writing(path: Path) -> bool:
    """Returns whether any process, in any container, is writing a file, which bars a read lease."""
    import fcntl

    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        # Whoever opened the file during the lease would send us SIGIO, which kills by default.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _shared_with_other_machines(folder: Path) -> str | None:
    """Returns why another machine could be writing in a folder, or None if none could."""
    folder = folder.resolve()
    # Reversed, because the later of two mounts on one point hides the earlier.
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if mount is None or mount.fstype not in _LOCAL_FILESYSTEMS:
        return f"the filesystem ({mount.fstype if mount else 'unknown'}) may be shared"
    with contextlib.suppress(OSError):
        for line in os.fsdecode(_NFS_EXPORTS.read_bytes()).splitlines():
            exported = line.partition("\t")[0].replace(r"\040", " ")
            if "v4root" not in line and folder.is_relative_to(exported):
                return "this machine exports the folder over NFS"
    return None
