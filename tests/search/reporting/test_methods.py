import re
from dataclasses import replace

import pytest

from search import Workspace
from search.reporting.documents import methods_paragraphs
from search.reporting.study_results import gather


@pytest.fixture
def results(reference):
    return gather(Workspace(reference.folder).study(reference.study)._stored())


def methods(results, **changes):
    results.study.plan = replace(results.study.plan, **changes)
    return "\n".join(methods_paragraphs(results))


def test_the_methods_give_the_input_size_the_versions_and_the_paper_with_no_word_of_our_own(results):
    text = methods(results)
    assert re.search(r"at \d+ x \d+ pixels, to a frozen pretrained encoder", text)
    assert f"PyTorch {results.study.tag('version.torch')}" in text
    assert "arXiv:2511.12269" in text
    assert not re.search(r"--|\b(champion|hold-out|member|token|scout|look)s?\b", text)


def test_only_a_test_set_whose_sites_were_not_trained_on_is_called_unseen(results):
    patients = results.study.plan.patients
    apart = [replace(each, site="Lund" if each.fold is None else "Oslo") for each in patients]
    assert "1 site with no patient in the development set" in methods(results, patients=apart)
    assert "unseen" not in methods(results, patients=[replace(each, site="Oslo") for each in patients])


def test_a_stated_split_gives_its_column_and_no_record_number(results):
    options = replace(results.study.plan.options, holdout_where=("mrn=7001234", "7005678"))
    text = methods(results, options=options, split_by="--holdout-where mrn=7001234 7005678")
    assert "stated the split beforehand, by mrn" in text
    assert not re.search("7001234|7005678|at random, stratified", text)
