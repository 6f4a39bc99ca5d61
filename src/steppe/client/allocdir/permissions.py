"""Letting chosen users pass through a directory that is closed to all others."""

import errno
import os
import struct
from pathlib import Path

# A POSIX ACL as Linux stores it: a version, then entries in the order of their tags. See acl(5).
_ATTRIBUTE = "system.posix_acl_access"
_VERSION = struct.pack("<I", 2)
_ENTRY = struct.Struct("<HHI")  # tag, permissions, user ID
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 1, 2, 4, 16, 32
_NO_ID = 0xFFFFFFFF
_ALL, _PASS = 7, 1


def let_through(directory: Path, uid: int, gid: int) -> None:
    """Where the file system has no ACLs, this lets in the user's whole group."""
    mode = directory.stat().st_mode
    if mode & _PASS:  # an earlier release made it, and its running tasks may rely on that
        return
    try:
        users = {uid, *(_named_users(directory) if mode & 0o070 else ())}
        entries = [
            (_OWNER, _ALL, _NO_ID),
            *((_USER, _PASS, each) for each in sorted(users)),
            (_GROUP, 0, _NO_ID),
            (_MASK, _PASS, _NO_ID),
            (_OTHERS, 0, _NO_ID),
        ]
        os.setxattr(directory, _ATTRIBUTE, _VERSION + b"".join(_ENTRY.pack(*e) for e in entries))
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        if mode & 0o070 and directory.stat().st_gid != gid:
            raise OSError(error.errno, "tasks of different groups need POSIX ACLs here") from None
        os.chown(directory, -1, gid)
        directory.chmod(0o710)


def _named_users(directory: Path) -> list[int]:
    entries = _ENTRY.iter_unpack(os.getxattr(directory, _ATTRIBUTE).removeprefix(_VERSION))
    return [uid for tag, _, uid in entries if tag == _USER]
