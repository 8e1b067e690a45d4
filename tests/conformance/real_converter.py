"""Runs llama.cpp's converter on many folders in one process, since starting it takes longer than converting.

Usage: python real_converter.py LLAMA_CPP SITE_PACKAGES OUTPUT FOLDER...
SITE_PACKAGES supplies torch to a Python that has only transformers. OUTPUT gets, for each folder, the error or null.
"""

import functools
import importlib
import json
import logging
import runpy
import sys
import tempfile
from pathlib import Path


def outcome(main, folder):
    # Only a whole conversion looks at the tensors and at how they are quantized.
    mode = [] if any(Path(folder).glob("*.safetensors")) else ["--vocab-only"]
    with tempfile.TemporaryDirectory() as scratch:
        sys.argv = ["convert_hf_to_gguf.py", folder, "--outfile", f"{scratch}/out.gguf", *mode]
        try:
            main()
        except (Exception, SystemExit) as error:
            # Where the converter exits, the reason is in the exception that it was handling.
            cause = error.__context__ if isinstance(error, SystemExit) and error.__context__ else error
            frame = cause.__traceback__
            while frame.tb_next:
                frame = frame.tb_next
            return f"{type(cause).__name__} in {frame.tb_frame.f_code.co_name}: {cause}"
    return None


def speed_up():
    """Two loops take most of the time, and neither can fail."""
    import gguf

    slow = importlib.import_module("transformers.convert_slow_tokenizer")
    slow.bytes_to_unicode = functools.cache(slow.bytes_to_unicode)
    add_array = gguf.GGUFWriter.add_array
    gguf.GGUFWriter.add_array = lambda writer, key, values: add_array(writer, key, values[:1000])


if __name__ == "__main__":
    source, site_packages, output, *folders = sys.argv[1:]
    # transformers is imported first, so that it finds no torch and does not load its models' code.
    import transformers  # noqa: F401

    sys.path[:0] = [source, f"{source}/gguf-py"]
    sys.path.append(site_packages)
    speed_up()
    logging.disable(logging.CRITICAL)
    main = runpy.run_path(f"{source}/convert_hf_to_gguf.py")["main"]
    Path(output).write_text(json.dumps([outcome(main, folder) for folder in folders]))
