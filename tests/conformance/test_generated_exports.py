"""A seeded sample of what `make generated-exports` runs."""

import pytest

from tests.conformance.generated.judging import outcomes


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_no_export_that_is_called_exact_differs(first):
    found = [it for seed in range(first, first + 10) for it in outcomes(seed)]
    assert [it for it in found if it.untruth] == []
    assert sum(it.is_exact for it in found) >= 10
