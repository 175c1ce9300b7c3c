"""Lists the system calls that seccomp refuses: what Landlock and the namespaces leave open."""

from __future__ import annotations

import errno
import os
import socket

from . import landlock
from .seccomp import ALLOW, Argument, Rule, fail, rules
from .setup import Setup
from .syscalls import PR_SET_DUMPABLE

REFUSE = fail(errno.EPERM)
ABSENT = fail(errno.ENOSYS)
UNSUPPORTED = fail(errno.EOPNOTSUPP)

NEW_NAMESPACES = 0x7E020000
SOCKET_TYPE = 0xF
F_SETOWN, F_SETOWN_EX = 8, 15
TIOCSTI, FIOSETOWN, SIOCSPGRP = 0x5412, 0x8901, 0x8902
IOCTL_GROUP = 0xFF00
FILE_SYSTEM_IOCTLS = (ord("f") << 8, ord("X") << 8, 0x94 << 8)  # flags, reserving, Btrfs


def for_everyone(setup: Setup) -> list[Rule]:
    """Returns the rules that hold for the supervisor and for each run."""
    return [
        *_kernel(),
        *_other_processes(),
        *_files(setup),
        *(_private_network() if setup.namespaces else _no_network(setup)),
    ]


def for_a_run(setup: Setup, action: int) -> list[Rule]:
    """Returns rules for calls that the broker must hold to the run's own files and processes."""
    policy = []
    if not setup.namespaces:  # with them, every other file is on a read-only mount
        policy += rules("chmod fchmod fchmodat utimensat", action)
    if setup.landlock < landlock.GUARDS_SIGNALS:
        policy += rules("kill tgkill", ALLOW, Argument(0, os.getpid()))
        policy += rules("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", action)
        policy += rules("pidfd_send_signal", ABSENT)
        # These have the kernel send a signal later, to whoever was named.
        for command in (F_SETOWN, F_SETOWN_EX):
            policy += rules("fcntl", REFUSE, Argument(1, command))
        for command in (FIOSETOWN, SIOCSPGRP):
            policy += rules("ioctl", REFUSE, Argument(1, command))
    return policy


def _kernel() -> list[Rule]:
    return [
        *rules("clone", ALLOW, Argument(0, 0, NEW_NAMESPACES)),
        *rules("clone unshare setns chroot pivot_root", REFUSE),
        *rules("mount umount2 open_tree move_mount fsopen fspick mount_setattr", REFUSE),
        *rules("bpf perf_event_open userfaultfd syslog add_key request_key keyctl", REFUSE),
        # A filter can't see what these ask for.
        *rules("clone3 openat2 io_uring_setup", ABSENT),
        *rules("ioctl", REFUSE, Argument(1, TIOCSTI)),
        # These would hide memory from the watchdog.
        *rules("memfd_secret", ABSENT),
        *rules("prctl", REFUSE, Argument(0, PR_SET_DUMPABLE), Argument(1, 0)),
    ]


def _other_processes() -> list[Rule]:
    by_id = "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler"
    return [
        *rules("ptrace process_vm_readv process_vm_writev pidfd_getfd kcmp", REFUSE),
        *rules("process_madvise process_mrelease migrate_pages move_pages ioprio_set", REFUSE),
        *rules(by_id, ALLOW, Argument(0, 0)),
        *rules("setpriority", ALLOW, Argument(0, os.PRIO_PROCESS), Argument(1, 0)),
        *rules(f"{by_id} setpriority", REFUSE),
        # These objects are shared with the whole machine, or at least outlive a run.
        *rules("shmget shmat shmctl semget semop semtimedop semctl", REFUSE),
        *rules("msgget msgsnd msgrcv msgctl mq_open mq_unlink", REFUSE),
    ]


def _files(setup: Setup) -> list[Rule]:
    policy = [
        *rules("open_by_handle_at fanotify_init", REFUSE),
        *rules("setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr", UNSUPPORTED),
        *rules("fchmodat2", ABSENT),
    ]
    if not setup.namespaces:
        policy += rules("chown fchown lchown fchownat utime utimes futimesat", REFUSE)
        policy += rules("inotify_add_watch", REFUSE)  # it would tell the names in any folder
        policy += rules("getxattr lgetxattr listxattr llistxattr", UNSUPPORTED)
        policy += rules("fallocate", UNSUPPORTED)  # it fills a disk faster than any watchdog
        for group in FILE_SYSTEM_IOCTLS:
            policy += rules("ioctl", UNSUPPORTED, Argument(1, group, IOCTL_GROUP))
    if not setup.namespaces and setup.landlock < landlock.GUARDS_TRUNCATION:
        policy += rules("truncate", REFUSE)
        for name, flags in (("open", 1), ("openat", 2)):
            for mode in (os.O_RDONLY, os.O_ACCMODE):  # the modes that need no right to write
                truncating = Argument(flags, mode | os.O_TRUNC, os.O_ACCMODE | os.O_TRUNC)
                policy += rules(name, REFUSE, truncating)
    return policy


def _private_network() -> list[Rule]:
    """Allows only socket families that the namespace confines to its loopback, unlike vsock."""
    policy = []
    for family in (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6):
        policy += rules("socket socketpair", ALLOW, Argument(0, family))
    return policy + rules("socket socketpair", REFUSE)


def _no_network(setup: Setup) -> list[Rule]:
    """Allows only unix streams, which reach nobody else, unlike datagrams, which name a target."""
    calls = "socket socketpair" if setup.landlock >= landlock.GUARDS_UNIX_SOCKETS else "socketpair"
    policy = []
    for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
        policy += rules(calls, ALLOW, Argument(0, socket.AF_UNIX), Argument(1, kind, SOCKET_TYPE))
    return policy + rules("socket socketpair", REFUSE)
