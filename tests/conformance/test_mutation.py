"""A seeded sample of the mutants. `make mutation` runs them all."""

import random
from contextlib import closing

import pytest

from tests.conformance.conftest import require_modules
from tests.conformance.mutation.mutants import all_mutants
from tests.conformance.mutation.scoring import Scorer
from tests.conformance.mutation.subjects import all_subjects

SAMPLE = 80


@pytest.mark.usefixtures("llama_source", "transformers4_python")
def test_compare_reports_each_change_of_behaviour_and_fails_nothing_else(hub_folder):
    require_modules("torch", "transformers", "llama_cpp")
    mutants = all_mutants(all_subjects(hub_folder))
    # In their own order, the mutants of one subject share its observation.
    sample = [mutants[place] for place in sorted(random.Random(0).sample(range(len(mutants)), SAMPLE))]
    with closing(Scorer()) as scorer:
        scores = [scorer.score(mutant) for mutant in sample]
    assert [str(score) for score in scores if score.is_miss or score.is_false_alarm] == []
    assert {bool(score.changes) for score in scores} == {True, False}
