import subprocess
import sys

from tests.support import FIXTURES, ROOT

SCRIPT = """
import pickle, sys
sys.modules["sentencepiece.sentencepiece_model_pb2"] = None  # importing it fails, as under an older protobuf
from tokcheck.readers.sentencepiece_model import new_proto
proto = new_proto()
proto.ParseFromString(sys.stdin.buffer.read())
assert proto.pieces[0].piece == "<unk>"
sys.stdout.buffer.write(pickle.loads(pickle.dumps(proto)).SerializeToString())
"""


def test_a_model_is_read_where_the_generated_schema_does_not_import():
    model = (FIXTURES / "spm/tokenizer.model").read_bytes()
    done = subprocess.run([sys.executable, "-c", SCRIPT], input=model, cwd=ROOT, capture_output=True)
    assert (done.stderr, done.stdout) == (b"", model)
