"""Fills a real file system through a kernel client."""

from tests.conformance import tree
from tests.conformance.clients import GuestShell

from .file_system import FileSystem, KernelClient

FAIL_ENTRY_MIGRATION = 0x1801  # OBD_FAIL_MIGRATE_ENTRIES
POPULATE_TIMEOUT = 900.0


def create_conformance_tree(fs: FileSystem, client: KernelClient) -> None:
    """Creates the directory `tree`, and the pool that it uses."""
    pool = f"{fs.name}.{tree.POOL}"
    fs.run_lctl(f"pool_new {pool}")
    fs.run_lctl(f"pool_add {pool} OST0002")
    client.check(f"until lfs pool_list {pool} | grep OST0002; do sleep 1; done")
    script = GuestShell(client.node.guest).install_tree_script()
    client.check(f"lfs mkdir -i 0 tree; {script} create tree lfs", POPULATE_TIMEOUT)


def create_migrating_directory(fs: FileSystem, client: KernelClient, path: str) -> None:
    """Leaves `path` in mid-migration, with old_N on its old MDT and new_N on its new stripes."""
    client.check(f"lfs mkdir -i 0 {path}; for n in $(seq 8); do echo $n >{path}/old_$n; done")
    with fs.inject_fault(FAIL_ENTRY_MIGRATION):
        client.check(f"lfs migrate -m 1 -c 2 {path} || true")
    client.check(f"for n in $(seq 8); do echo $n >{path}/new_$n; done; "
                 f"lfs getdirstripe {path} | grep migrating")


def create_special_files(client: KernelClient, path: str) -> None:
    """Creates what `ulnet fs serve --load` cannot, or what has no readable content."""
    client.check(f"""
        lfs mkdir -i 0 {path}; cd {path}
        lfs setstripe --foreign=none --xattr=value foreign_file
        lfs mkdir --foreign=none --xattr=value foreign_directory
        lfs mkdir -i 0 composite_default plain_default
        lfs setstripe -E 1M -c 1 -E eof -c -1 -p {tree.POOL} composite_default
        lfs setdirstripe -D -c 2 -i 1 composite_default
        lfs setstripe -c 2 -i 1 -S 2M plain_default
        python3 -c 'import os; os.mknod("no_layout")'
        mknod device c 1 3""")
