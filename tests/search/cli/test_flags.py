import shlex

import pytest

from search import InputError
from search.cli.flags import Parser
from search.command_text import command
from search.study.options import CompareOptions, PredictOptions, RunOptions

LISTS = [name for name, option in RunOptions.declared().items() if option.several]


def typed(line, options=RunOptions):
    return Parser("run", None, options, shlex.split(line)).keywords()


@pytest.mark.parametrize("name", LISTS)
def test_a_list_that_is_typed_twice_adds_up(name):
    flag = "--" + name.replace("_", "-")
    assert typed(f"{flag} 1 --trials 3 {flag}=2")[name] == ([1, 2] if name == "horizons" else ["1", "2"])


@pytest.mark.parametrize(
    "line", ["--seed 1 --seed 2", "--label-column msi --label-column=label", "--preset auto --preset paper"]
)
def test_another_flag_with_two_values_is_refused(line):
    with pytest.raises(InputError, match=f"{line.split()[0]} takes one value"):
        typed(line)


def test_a_list_may_have_several_words_each_time():
    assert typed("--positive a b --positive c")["positive"] == ["a", "b", "c"]


def test_a_flag_that_is_repeated_with_one_value_is_harmless():
    keywords = typed("--seed 1 --seed 01 --labels a/b.csv --labels ./a/b.csv --no-prune --no-prune")
    assert (keywords["seed"], keywords["labels"], keywords["no_prune"]) == (1, "a/b.csv", True)


def test_positional_arguments_are_as_typed():
    assert typed("a b", CompareOptions)["studies"] == ["a", "b"]
    keywords = typed("--features f model --out a.csv folder", PredictOptions)
    assert (keywords["model"], keywords["data"], keywords["features"]) == ("model", ["folder"], ["f"])


def test_an_offered_command_reads_back_though_a_class_looks_like_a_flag():
    line = command("run", {"positive": ("-ve", "grade 2")})
    assert typed(line.partition("run ")[2])["positive"] == ["-ve", "grade 2"]
