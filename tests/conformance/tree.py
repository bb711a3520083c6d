"""The tree that the conformance suite reads: what it holds, how to create it, how to scan it.

Guests run this file as a script, so it imports nothing from its package:

    tree.py create DIRECTORY [LFS]    with the path of lfs, also sets the layouts
    tree.py scan DIRECTORY            prints scan_tree() as JSON
    tree.py measure DIRECTORY         prints measure_data() as JSON
"""

import contextlib
import hashlib
import json
import os
import random
import stat
import struct
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Any

KIB, MIB = 1 << 10, 1 << 20
MTIME = 1_600_000_000
OWNER, GROUP, OTHER_USER = 1234, 5678, 4321
POOL = "fast"
ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"


def encode_acl(text: str) -> bytes:
    """Returns the xattr value of an ACL in the short form of setfacl, with octal permissions."""
    tags = {"u": (0x1, 0x2), "g": (0x4, 0x8), "m": (0x10,), "o": (0x20,)}
    value = struct.pack("<I", 2)
    for entry in text.split(","):
        tag, qualifier, permissions = entry.split(":")
        value += struct.pack("<HHI", tags[tag][bool(qualifier)], int(permissions),
                             int(qualifier or 0xffffffff))
    return value


@dataclass(frozen=True)
class Entry:
    path: str
    mode: int = stat.S_IFREG | 0o644
    size: int = 0
    extents: tuple[tuple[int, int], ...] | None = None  # (offset, length) of data, if sparse
    layout: str = ""  # arguments of `lfs setstripe`, or of `lfs setdirstripe` for a directory
    has_stale_mirror: bool = False
    link_target: str = ""  # for a regular file, the path of which this is a hard link
    owner: tuple[int, int] = (0, 0)
    xattrs: dict[str, bytes] = field(default_factory=dict)

    def generate_extents(self) -> list[tuple[int, bytes]]:
        generator = random.Random(os.fsencode(self.path))
        extents = ((0, self.size),) if self.extents is None else self.extents
        return [(offset, generator.randbytes(length)) for offset, length in extents]

    def generate_content(self) -> bytes:
        content = bytearray(self.size)
        for offset, data in self.generate_extents():
            content[offset:offset + len(data)] = data
        return bytes(content)


def make_directory(path: str, layout: str = "", permissions: int = 0o755, **fields: Any) -> Entry:
    return Entry(path, stat.S_IFDIR | permissions, layout=layout, **fields)


def make_file(path: str, permissions: int, **fields: Any) -> Entry:
    return Entry(path, stat.S_IFREG | permissions, size=100, **fields)


def make_symbolic_link(path: str, target: str) -> Entry:
    return Entry(path, stat.S_IFLNK | 0o777, size=len(target), link_target=target)


# Without an index, a kernel client balances directories among the MDTs.
ON_FIRST_MDT = "-c 1 -i 0"
DOM = "-E 128K -L mdt -E eof -c 2 -S 128K"
PFL = "-E 256K -c 1 -S 64K -E 1M -c 2 -S 128K -E 16M -c 3 -S 1M -E eof -c 1 -S 1M"
MIRRORS = "-N -c 1 -i 0 -S 1M -N -c 2 -i 1 -S 64K"
HOLES = ((64 * KIB + 1, 5000), (3 * MIB, 200 * KIB), (9 * MIB - 10, 20))

LAYOUTS = [
    make_directory("layouts"),
    Entry("layouts/empty", layout="-c 1 -i 0 -S 1M"),
    Entry("layouts/plain", size=MIB + 1, layout="-c 1 -i 1 -S 1M"),
    Entry("layouts/striped", size=MIB + 12345, layout="-c 3 -S 64K"),
    Entry("layouts/large", size=13 * MIB + 7, layout="-c 2 -S 4M"),
    Entry("layouts/overstriped", size=700 * KIB, layout="-C 6 -S 64K"),
    Entry("layouts/pool", size=5000, layout=f"-c 1 -i 2 -S 1M -p {POOL}"),
    Entry("layouts/pfl", size=3 * MIB + 3, layout=PFL),
    Entry("layouts/self_extending", size=MIB + 999, layout="-E 1M -c 1 -S 1M -E eof -c 1 -z 64M"),
    Entry("layouts/dom_tiny", size=100, layout=DOM),
    Entry("layouts/dom_full", size=128 * KIB, layout=DOM),
    Entry("layouts/dom_and_osts", size=600 * KIB + 1, layout=DOM),
    Entry("layouts/mirrored", size=300 * KIB, layout=MIRRORS),
    Entry("layouts/stale_mirror", size=300 * KIB, layout=MIRRORS, has_stale_mirror=True),
    make_directory("sparse"),
    Entry("sparse/only_hole", size=5 * MIB, extents=(), layout="-c 2 -S 1M"),
    Entry("sparse/striped", size=12 * MIB, extents=HOLES, layout="-c 3 -S 1M"),
    Entry("sparse/pfl", size=9 * MIB + 10, extents=HOLES, layout=PFL),
    Entry("sparse/dom", size=10 * MIB, extents=HOLES[1:], layout=DOM),
]

# CRUSH hashes only a part of the names of temporary and backup files.
HASHED_NAMES = ["a", "file.txt", "file.txt~", "file.txt.bak", "file.txt.ORIG", ".file.txt.aB3dE9",
                "file.txt.aB3dE9xZ", "file.12345678", "file.a2345678", ".file.a-3_E9", "é", "zz"]
HASHES = ["all_char", "fnv_1a_64", "crush", "crush2"]
DIRECTORIES = [
    make_directory("remote", "-c 1 -i 1"),
    Entry("remote/file", size=4097),
    Entry("remote/dom", size=3000, layout=DOM),
    make_directory("remote/back", "-c 1 -i 0"),
    Entry("remote/back/file", size=10),
    make_directory("striped"),
    *(entry for name in HASHES for entry in (
        make_directory(f"striped/{name}", f"-c 2 -i 0 -H {name}"),
        *(Entry(f"striped/{name}/{child}", size=len(child)) for child in HASHED_NAMES))),
    make_directory("empty"),
    # The names fill several directory pages.
    make_directory("many"),
    *(Entry(f"many/{'name_' * 10}{index:03}", size=index * 37) for index in range(120)),
]

AWKWARD_NAMES = ["with space", "-n", "new\nline", "tab\there", "\x1b[31mred", "back\\slash", "*?[",
                 "quote'\"", "日本語", os.fsdecode(b"latin\xe9"), "...", ".hidden", "x" * 255]
NAMES = [
    make_directory("names"),
    *(Entry(f"names/{name}", size=index) for index, name in enumerate(AWKWARD_NAMES)),
    make_directory("links"),
    Entry("links/original", size=2000),
    Entry("links/hard", link_target="links/original"),
    Entry("remote/hard", link_target="links/original"),
    make_symbolic_link("links/relative", "../remote/file"),
    make_symbolic_link("links/directory", "../remote"),
    make_symbolic_link("links/dangling", "/no/such/" + "long/" * 40),
    make_symbolic_link("links/loop", "loop"),
    Entry("links/fifo", stat.S_IFIFO | 0o600),
]

PERMISSIONS = [
    make_directory("access"),
    make_file("access/public", 0o644, xattrs={
        "user.text": b"value", "user.empty": b"", "user.binary": bytes(range(256)) * 8}),
    make_file("access/private", 0o600),
    make_file("access/set_id", 0o6755, owner=(OWNER, GROUP)),
    make_file("access/owned", 0o400, owner=(OWNER, 0)),
    make_file("access/all_but_owner", 0o244, owner=(OWNER, 0)),
    make_file("access/group", 0o640, owner=(0, GROUP)),
    make_file("access/all_but_group", 0o604, owner=(0, GROUP)),
    make_file("access/acl_grants", 0o640,
              xattrs={ACCESS_ACL: encode_acl(f"u::6,u:{OWNER}:4,g::0,m::4,o::0")}),
    make_file("access/acl_denies", 0o644,
              xattrs={ACCESS_ACL: encode_acl(f"u::6,u:{OWNER}:0,g::4,m::4,o::4")}),
    make_file("access/acl_masks", 0o610,
              xattrs={ACCESS_ACL: encode_acl(f"u::6,g::0,g:{GROUP}:4,m::1,o::0")}),
    make_directory("access/closed", permissions=0o700),
    make_directory("access/closed/open"),
    make_file("access/closed/open/file", 0o644),
    make_directory("access/search_only", permissions=0o711),
    make_file("access/search_only/file", 0o644),
    make_directory("access/list_only", permissions=0o744),
    make_file("access/list_only/file", 0o644),
    make_directory("access/for_group", permissions=0o750, owner=(0, GROUP)),
    make_file("access/for_group/file", 0o644),
    make_directory("access/default_acl", permissions=0o1777, xattrs={
        DEFAULT_ACL: encode_acl(f"u::7,u:{OWNER}:5,g::5,m::5,o::0"), "user.text": b"directory"}),
]

# Each directory precedes its entries.
ENTRIES = [*LAYOUTS, *DIRECTORIES, *NAMES, *PERMISSIONS]
ENTRY_BY_PATH = {entry.path: entry for entry in ENTRIES}


def is_hard_link(entry: Entry) -> bool:
    return stat.S_ISREG(entry.mode) and bool(entry.link_target)


def get_inode(entry: Entry) -> Entry:
    """Returns the entry that has the attributes of `entry`."""
    return ENTRY_BY_PATH[entry.link_target] if is_hard_link(entry) else entry


def count_links(entry: Entry) -> int:
    return sum(get_inode(other) is get_inode(entry) for other in ENTRIES)


def get_mtime(entry: Entry) -> int:
    return MTIME + len(entry.path) * 1000 + entry.size % 1000


def _write_file(entry: Entry, path: str, lfs: str | None) -> None:
    if lfs and entry.layout:
        subprocess.check_call([lfs, "setstripe", *entry.layout.split(), path])
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT)
    for offset, data in entry.generate_extents():
        os.pwrite(descriptor, data, offset)
    if entry.extents is not None:
        os.ftruncate(descriptor, entry.size)
    os.close(descriptor)
    if lfs and "-N" in entry.layout and not entry.has_stale_mirror:
        subprocess.check_call([lfs, "mirror", "resync", path])


def _create_entry(entry: Entry, root: str, lfs: str | None) -> None:
    path = os.path.join(root, entry.path)
    if stat.S_ISDIR(entry.mode) and lfs:
        layout = entry.layout or ON_FIRST_MDT
        subprocess.check_call([lfs, "setdirstripe", *layout.split(), path])
    elif stat.S_ISDIR(entry.mode):
        os.mkdir(path)
    elif stat.S_ISLNK(entry.mode):
        os.symlink(entry.link_target, path)
    elif stat.S_ISFIFO(entry.mode):
        os.mkfifo(path)
    elif is_hard_link(entry):
        os.link(os.path.join(root, entry.link_target), path)
    else:
        _write_file(entry, path, lfs)


def _set_attributes(entry: Entry, path: str) -> None:
    os.chown(path, *entry.owner, follow_symlinks=False)
    for name, value in entry.xattrs.items():
        os.setxattr(path, name, value)
    if not stat.S_ISLNK(entry.mode) and os.stat(path).st_mode != entry.mode:
        os.chmod(path, stat.S_IMODE(entry.mode))
    os.utime(path, (get_mtime(entry), get_mtime(entry)), follow_symlinks=False)


def create_tree(root: str, lfs: str | None = None) -> None:
    """Fills the directory `root`. Only root can set the owners."""
    os.makedirs(root, exist_ok=True)
    for entry in ENTRIES:
        _create_entry(entry, root, lfs)
    for entry in ENTRIES:
        if not is_hard_link(entry):
            _set_attributes(entry, os.path.join(root, entry.path))


def _describe(mode: int, owner: tuple[int, int], mtime: int, link_count: int, content: bytes,
              xattrs: dict[str, bytes]) -> dict[str, Any]:
    description = {"mode": oct(mode), "owner": list(owner), "mtime": mtime,
                   "xattrs": {name: value.hex() for name, value in xattrs.items()}}
    if not stat.S_ISDIR(mode):
        description |= {"link_count": link_count, "size": len(content),
                        "content": hashlib.blake2b(content, digest_size=16).hexdigest()}
    return description


def describe_tree() -> dict[str, dict[str, Any]]:
    """Returns what scan_tree() must return for the tree."""
    descriptions = {}
    for entry in ENTRIES:
        inode = get_inode(entry)
        content = inode.link_target.encode() or inode.generate_content()
        descriptions[entry.path] = _describe(inode.mode, inode.owner, get_mtime(inode),
                                             count_links(entry), content, inode.xattrs)
    return descriptions


def _scan_entry(path: str) -> dict[str, Any]:
    status = os.lstat(path)
    content = b""
    if stat.S_ISLNK(status.st_mode):
        content = os.readlink(os.fsencode(path))
    elif stat.S_ISREG(status.st_mode):
        with open(path, "rb") as file:
            content = file.read()
    xattrs = {name: os.getxattr(path, name, follow_symlinks=False)
              for name in os.listxattr(path, follow_symlinks=False)
              if name.startswith(("user.", "system.posix_acl_")) and name != "user.job"}
    return _describe(status.st_mode, (status.st_uid, status.st_gid), int(status.st_mtime),
                     status.st_nlink, content, xattrs)


def scan_tree(root: str) -> dict[str, dict[str, Any]]:
    """Returns the metadata and a digest of the content of everything under `root`, by path."""
    paths = [os.path.join(directory, name) for directory, subdirectories, files in os.walk(root)
             for name in subdirectories + files]
    return {os.path.relpath(path, root): _scan_entry(path) for path in paths}


def measure_data(directory: str) -> dict[str, int]:
    """Returns how many bytes of each file in `directory` are not in a hole, by name."""
    sizes = dict.fromkeys(os.listdir(directory), 0)
    for name in sizes:
        with open(os.path.join(directory, name), "rb") as file, contextlib.suppress(OSError):
            end = 0
            while True:  # until ENXIO
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
                end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
                sizes[name] += end - start
    return sizes


def make_serve_flags() -> list[str]:
    """Returns the flags of `ulnet fs serve` for loading the parent of the directory `tree`."""
    flags = ["--mdts", "2", "--osts", "3"]
    for entry in ENTRIES:
        pattern = f"tree/{entry.path}"
        if stat.S_ISDIR(entry.mode):
            flags += ["--setdirstripe", f"{pattern}={entry.layout or ON_FIRST_MDT}"]
        elif entry.layout:
            stale_flag = " --flags stale" if entry.has_stale_mirror else ""
            flags += ["--setstripe", f"{pattern}={entry.layout}{stale_flag}"]
    return flags


if __name__ == "__main__":
    if sys.argv[1] == "create":
        create_tree(*sys.argv[2:])
    else:
        print(json.dumps({"scan": scan_tree, "measure": measure_data}[sys.argv[1]](sys.argv[2])))
