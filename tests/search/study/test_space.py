import pytest
from optuna.trial import create_trial

from raamil import InputError
from raamil.files import file_name
from search.redaction import redacted
from search.study.config import read_config
from search.study.space import build_space, searched, settings_for
from search.tuning.driver import PruningRule
from search.tuning.optuna_store import distributions, propose

EXAMPLE = """[space]
kernel_size = [5, 7]  # choices
learning_rate = { low = 1e-3, high = 1e-2, log = true }
attention_width = { low = 8, high = 64 }
focal_gamma = 1
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_fixes_and_searches_settings(tmp_path, encoding):
    (tmp_path / "a.toml").write_text(EXAMPLE, encoding, newline="\r\n")
    space, trials = build_space(read_config(tmp_path / "a.toml").space), []
    assert searched(space).keys() == {"kernel_size", "learning_rate", "attention_width", "label_smoothing"}
    for _ in range(14):
        values = propose(space, trials, seed=0)
        assert values == propose(space, trials, seed=0)
        trials.append(create_trial(params=values, distributions=distributions(space), value=values["learning_rate"]))
        assert settings_for(space, values).focal_gamma == 1
    assert trials[0].params == {"kernel_size": 5, "learning_rate": 1e-3, "attention_width": 64, "label_smoothing": 0.05}
    assert len({trial.params["learning_rate"] for trial in trials}) == 14


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[space]\nlearningrate = 1", "Did you mean learning_rate"),
        ("learning_rate = 1", "outside the"),
        ("", "no .space. table"),
        ("[space]\nkernel_size = [3, 4]", "odd whole number"),
        ("[space]\nkernel_size = []", "no choices"),
        ("[space]\ndropout = true", "dropout must be"),
        ("[space]\ndropout = nan", "dropout must be"),
        ("[space]\npatience = 2.5", "whole number"),
        ('[space]\nlearning_rate = "fast"', "above 0"),
        ("[space]\ndropout = { low = 0.5, high = 0.1 }", "low below high"),
        ("[space]\ndropout = { low = 0, high = 0.1, log = true }", "log scale"),
        ("[space]\ndropout = { low = 0, high = 0.1, step = 2 }", "a range such as"),
        ("[space\n", "line 1"),
        ('[space]\nmodel = { low = "raa", high = "vanilla" }', "has no range"),
        ('[space]\nepoch_rule = ["f1", "auc"]', "f1 or loss"),
        ("[space]\nlayer = { low = 1, high = 1000000000 }", "from 0 to 200"),
        ('[encoder]\narchitecture = "resnet18"', "mean: Field required"),
        pytest.param("[space]\ndropout = " + "[" * 20_000, "not valid TOML", id="deep brackets"),
        pytest.param("[space]\npatience = " + "1" * 9000, "not valid TOML", id="endless digits"),
        ("[space]\nattention_width = 1_000_000_000", "at most 8,192"),
        ("[space]\naffinity_width = { low = 1, high = 1e9 }", "at most 1,024"),
        ("[space]\nmax_epochs = [5, 10_001]", "at most 10,000"),
        pytest.param("[space]\nweight_decay = 1" + "0" * 400, "a number, 0 or more", id="beyond a float"),
        pytest.param("#" * 100_001, "over 100,000 bytes", id="a huge file"),
    ],
)
def test_a_wrong_config_names_the_file_and_the_rule(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=f"a.toml.*{message}"):
        read_config(tmp_path / "a.toml")


def test_pruning_judges_the_running_mean_on_the_same_folds():
    rule, complete = PruningRule(percentile=50, min_folds=1, min_complete=3), [[0.9, 0.5, 0.5, 0.5, 0.5]] * 3
    assert rule.stops([0.8], complete)
    assert not rule.stops([0.9], complete)
    assert rule.stops([1.0, 0.3], complete)  # One lucky fold is no protection.
    assert not rule.stops([0.1], complete[:2])
    assert not rule.stops([], complete)


@pytest.mark.parametrize(
    "url", ["postgresql://me:s3cret@db/x", "http://me:s3/c@ret@host:5000", "postgresql://db/x?password=s3cret&a=1"]
)
def test_passwords_are_redacted(url):
    safe = redacted(f"cannot reach {url} from http://127.0.0.1:5000/ for models:/raamil-a@champion")
    assert not any(part in safe for part in ("s3", "ret"))
    assert safe.endswith("from http://127.0.0.1:5000/ for models:/raamil-a@champion")


def test_users_text_is_one_harmless_path_component():
    names = [file_name(text) for text in ("..", ".", "../x", "a/b", "a%2Fb", "a\\b", "癌" * 200, "癌" * 201)]
    assert len(set(names)) == len(names)
    assert not any("/" in name or "\\" in name or name.startswith(".") or len(name.encode()) > 255 for name in names)


def test_a_fixed_share_for_the_linear_member_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "blend.toml").write_text("[space]\nlinear_weight = 0.5\n")
    with pytest.raises(InputError, match="--preset auto learns each member's weight"):
        read_config(tmp_path / "blend.toml")
