"""`primlab cache`: the compiled kernels that are kept on disk."""

import argparse

from primlab import host
from primlab.engines.store import disk
from primlab.errors import PrimlabError
from primlab.words import counted, format_bytes


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "primlab cache",
        description="Show or clear the compiled kernels that are kept on disk.",
        epilog="PRIMLAB_CACHE_DIR moves the cache. PRIMLAB_CACHE_MB bounds it, and 0 turns it off.",
    )
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    options, folder = parser.parse_args(words), disk.folder()
    try:
        entries = disk.entries()
        size = format_bytes(sum(entry.size for entry in entries))
        held = f"{counted(len(entries), 'routine')}, {size}"
        if options.action == "clear":
            disk.clear()
            print(f"Removed {held} from {folder}")
            return 0
        print(f"folder  {folder}\nholds   {held}")
        print(f"limit   {format_bytes(disk.limit()) if disk.limit() else 'the cache is off'}")
        if folder.exists() and not host.is_private(folder):
            print("It is not used, since other users can write to it: make it yours alone.")
    except OSError as error:
        raise PrimlabError(f"cannot use {error.filename}: {error.strerror}") from None
    return 0
