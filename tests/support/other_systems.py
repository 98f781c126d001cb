"""Runs feedbench without what another system lacks. The facilities are really taken away."""

import os
import subprocess
import sys

# psutil has a way of its own on each system, so it may go on reading Linux's files.
_LIKE_MACOS = """
import fcntl, os, sys
import psutil

psutil.PROCFS_PATH = os.environ["MOVED_PROC"]
del psutil.Process.cpu_affinity
for name in ("inotify_simple", "tensorflow", "torch"):  # the frameworks only to save time
    sys.modules[name] = None
for name in ("sched_getaffinity", "posix_fadvise", "posix_fallocate", "fdatasync", "O_TMPFILE"):
    delattr(os, name)
del fcntl.F_SETLEASE, fcntl.F_SETSIG
"""
_HIDE_PROC = (
    'mount --rbind /proc "$MOVED_PROC" && mount -t tmpfs none /proc && mount -t tmpfs none /sys'
    ' && cp "$MOVED_PROC/stat" /proc && exec "$@"'  # psutil reads that one as it is imported
)
_LIKE_WINDOWS = """
import mmap, os, signal, sys, types
import filelock, psutil, subprocess  # each has a way of its own there

whole_os = types.SimpleNamespace(**vars(os))
for name, module in list(sys.modules.items()):
    if name.startswith("filelock.") and hasattr(module, "os"):
        module.os = whole_os
for name in ("fcntl", "grp", "pwd", "resource", "termios", "inotify_simple"):
    sys.modules[name] = None
for module, names in (
    (os, "fork register_at_fork pread preadv pwrite statvfs killpg getpgid getuid geteuid sysconf"),
    (os, "O_NONBLOCK WNOHANG sched_getaffinity posix_fadvise posix_spawnp fdatasync"),
    (signal, "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 pthread_sigmask"),
    (mmap, "MADV_RANDOM MADV_WILLNEED"),
):
    for name in names.split():
        delattr(module, name)
"""


def like_macos(folder, *arguments):
    """With no /proc or /sys, in a mount namespace of its own."""
    (moved := folder / "proc").mkdir(exist_ok=True)
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    before = ["unshare", "--mount", *as_root, "sh", "-c", _HIDE_PROC, "sh"]
    return _run(_LIKE_MACOS, before, folder, arguments, MOVED_PROC=str(moved))


def like_windows(folder, *arguments):
    return _run(_LIKE_WINDOWS, [], folder, arguments)


def _run(removal, before, folder, arguments, **variables):
    (site := folder / "site").mkdir(exist_ok=True)
    # Python would only print an error in there, and go on with everything in place.
    guarded = f"import os, traceback\ntry:\n exec({removal!r})\nexcept Exception:\n"
    (site / "sitecustomize.py").write_text(f"{guarded} traceback.print_exc(); os._exit(99)")
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [*before, sys.executable, "-m", "feedbench", *map(str, arguments)],
        env={**os.environ, **variables, "PYTHONPATH": path},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=300,
    )
