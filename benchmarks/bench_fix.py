"""Time `tokcheck set` as a whole process, on Llama 3's header in front of ever more tensor data.

Linux only. It needs 6 GB in the temporary folder (TMPDIR), whose file system decides whether blocks can be inserted.
"""

import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import CORPUS, MB, TOKCHECK, measure

GB = 1000 * MB
ROUNDS = 3
GROWING_EDIT = "general.description=" + "x" * 10_000


def make_model(path, size, is_sparse=False):
    from tokcheck.readers.gguf_header import read_header
    from tokcheck.sources.local import FileBlob

    vocabulary = FileBlob(str(CORPUS / "converted" / "llama-3-8b.gguf"))
    head = bytearray(vocabulary.read(0, read_header(vocabulary).end))
    head[8:16] = struct.pack("<Q", 1)
    head += struct.pack("<Q6sIQIQ", 6, b"filler", 1, size // 4, 0, 0)  # one F32 tensor
    with open(path, "wb") as file:
        file.write(head + bytes(-len(head) % 32))
        if is_sparse:
            file.truncate(file.tell() + size)
        else:
            file.writelines([b"\1" * MB] * (size // MB))
    return path


def in_place(path):
    before = path.stat()
    seconds = measure(*TOKCHECK, "set", path, GROWING_EDIT, "--in-place").seconds
    if path.stat().st_size <= before.st_size or path.stat().st_ino != before.st_ino:
        sys.exit("no blocks were inserted: set TMPDIR to a folder on ext4 or XFS")
    subprocess.run([*TOKCHECK, "undo", path], check=True, stdout=subprocess.DEVNULL)
    return seconds


def copy(output, *command):
    cost = measure(*command, output)
    output.unlink()
    return cost.seconds, cost.megabytes


def best(*jobs):
    """Interleaved, so that a busy moment does not fall on one side."""
    return map(min, zip(*([job() for job in jobs] for _ in range(ROUNDS)), strict=True))


def main(folder):
    small, huge = make_model(folder / "small.gguf", 100 * MB), make_model(folder / "huge.gguf", 20 * GB, True)
    tiny, out = make_model(folder / "tiny.gguf", MB), folder / "out.gguf"
    os.sync()
    small_time, huge_time = best(lambda: in_place(small), lambda: in_place(huge))
    print(f"--in-place, 100 MB                {small_time:6.2f} s")
    print(f"--in-place, 20 GB sparse          {huge_time:6.2f} s   ratio {huge_time / small_time:.2f} (target: 1.5)")
    big = make_model(folder / "big.gguf", 2 * GB)
    print(f"--in-place, 2 GB freshly written  {in_place(big):6.2f} s")
    (cp_time, _), (header_time, _), (copy_time, memory) = best(
        lambda: copy(out, "cp", big),
        lambda: copy(out, *TOKCHECK, "set", tiny, GROWING_EDIT, "-o"),
        lambda: copy(out, *TOKCHECK, "set", big, GROWING_EDIT, "-o"),
    )
    ratio = copy_time / (cp_time + header_time)
    print(f"cp, 2 GB                          {cp_time:6.2f} s")
    print(f"-o, header alone                  {header_time:6.2f} s")
    print(f"-o, 2 GB                          {copy_time:6.2f} s   ratio {ratio:.2f} to both together (target: 1.3)")
    print(f"-o, peak memory                   {memory:6.0f} MB  (target: 500)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
