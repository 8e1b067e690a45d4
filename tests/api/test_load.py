import pytest

import tokcheck
from tests.support import FIXTURES


@pytest.mark.parametrize("text", [b"boat", ["boat"], None])
def test_encode_says_that_it_takes_one_string(text):
    with pytest.raises(tokcheck.TokcheckError, match="encode takes one str"):
        tokcheck.load(FIXTURES / "bpe.gguf").encode(text)
