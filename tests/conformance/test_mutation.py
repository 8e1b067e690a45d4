"""A seeded sample of the mutants. `make mutation` runs them all."""

import os
import random
from contextlib import closing

import pytest

from tests.conformance.conftest import require_modules
from tests.conformance.mutation.mutants import all_mutants
from tests.conformance.mutation.scoring import Scorer
from tests.conformance.mutation.subjects import all_subjects
from tests.conformance.mutation.tensors import Damager

SAMPLE, TENSOR_SAMPLE = 80, 12


@pytest.mark.usefixtures("llama_source", "transformers4_python")
def test_compare_reports_each_change_of_behaviour_and_fails_nothing_else(hub_folder):
    require_modules("torch", "transformers", "llama_cpp")
    mutants = all_mutants(all_subjects(hub_folder))
    # In their own order, the mutants of one subject share its observation.
    sample = [mutants[place] for place in sorted(random.Random(0).sample(range(len(mutants)), SAMPLE))]
    with closing(Scorer()) as scorer:
        scores = [scorer.score(mutant) for mutant in sample]
    assert [str(score) for score in scores if score.is_wrong] == []
    assert sum(score.is_repaired for score in scores) > SAMPLE / 4
    assert {bool(score.changes) for score in scores} == {True, False}


@pytest.mark.parametrize("file", ["smollm2_f16", "smollm2_q4"])
def test_compare_names_each_damaged_tensor(smollm2, file, request, tmp_path):
    damager = Damager(smollm2, request.getfixturevalue(file), tmp_path)
    mutants = random.Random(0).sample(damager.mutants(), int(os.environ.get("TOKCHECK_TENSOR_MUTANTS", TENSOR_SAMPLE)))
    named = {str(mutant): damager.is_named(mutant) for mutant in mutants}
    print(f"{sum(it is not None for it in named.values())} mutants")
    assert [mutant for mutant, is_named in named.items() if is_named is False] == []
    assert sum(map(bool, named.values())) > len(mutants) / 3
