"""A node's own small ext4 volume, which can fill up and lose power."""

import errno
import fcntl
import os
import struct
from dataclasses import dataclass
from pathlib import Path

from commands import run

SIZE = 512 << 20
BLOCK = 4096
LOOP_MAJOR = 7
EXT4_SHUTDOWN = 0x8004587D
WITHOUT_FLUSH = struct.pack("I", 2)


@dataclass
class Disk:
    image: Path
    path: Path

    def create(self) -> None:
        with self.image.open("wb") as image:
            image.truncate(SIZE)
        run("mkfs.ext4", "-q", "-m", 0, "-b", BLOCK, "-E", "lazy_itable_init=0", self.image)
        self.path.mkdir()
        self.mount()

    def mount(self) -> None:
        # Nothing is committed behind the node's back.
        run("mount", "-o", "loop,discard,commit=600,noauto_da_alloc", self.image, self.path)

    def cut_power(self) -> None:
        """From now on nothing reaches the image. What was not synced is gone at `restore_power`."""
        volume = os.open(self.path, os.O_RDONLY)
        try:
            if not self.path.is_mount() or os.major(os.fstat(volume).st_dev) != LOOP_MAJOR:
                raise RuntimeError(f"{self.path} is not a volume of this run")
            fcntl.ioctl(volume, EXT4_SHUTDOWN, WITHOUT_FLUSH)
        finally:
            os.close(volume)

    def restore_power(self) -> None:
        run("umount", self.path)
        self.mount()

    def fill(self, leaving: int) -> None:
        """It may be called again, to take what has been freed since."""
        with (self.path / "filler").open("ab") as filler:
            step = SIZE
            while step >= BLOCK:
                space = os.statvfs(self.path)
                if not (space.f_bavail * BLOCK - step >= leaving and _grow(filler.fileno(), step)):
                    step //= 2

    def free(self) -> None:
        (self.path / "filler").unlink()


def _grow(file: int, by: int) -> bool:
    try:
        os.posix_fallocate(file, os.fstat(file).st_size, by)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        return False
    return True
