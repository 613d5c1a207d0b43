import json
from pathlib import Path

import pytest
from PIL import Image

from trainbook.cli import main
from trainbook.storage.files import write_json

pytestmark = pytest.mark.offline


def write_run(name, validation, test=0.5, metric="accuracy", rows="same", **settings):
    Path(name).mkdir()
    results = {
        "notebook": "mine", "settings": {"seed": 0, "output_dir": name} | settings, "workers": 1, "seconds": 3,
        "steps": len(validation), "data": {"fingerprint": rows},
        "metrics": {metric: test}, "baseline": {metric: 0.2},
    }  # fmt: skip
    write_json(Path(name, "results.json"), results)
    lines = [
        {"step": step, "loss": 1 / step, f"validation_{metric}": score} for step, score in enumerate(validation, 1)
    ]
    Path(name, "log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def test_only_differing_settings_are_shown_and_validation_picks_the_winner(capsys):
    write_run("slow", [0.4, 0.6], test=0.9, learning_rate=1e-5, training_args={})
    write_run("fast", [0.7, 0.3], test=0.8, learning_rate=1e-3, training_args={"optim": "sgd"})
    assert main(["compare", "slow", "fast"]) == 0
    header, slow, fast, _, verdict, _ = capsys.readouterr().out.splitlines()
    assert header.split()[:3] == ["learning_rate", "training_args.optim", "steps"]
    assert " ".join(slow.split()) == "slow 1e-05 - 2 3 s 0.600 0.900 0.200"
    assert " ".join(fast.split()) == "fast 0.001 sgd 2 3 s 0.700 0.800 0.200"
    assert verdict == "Best on validation: fast."
    assert Image.open("compare.png").format == "PNG"


@pytest.mark.parametrize(
    ("second", "verdict"),
    [
        ({"validation": [90, 120]}, "Best on validation: second.\n"),
        ({"validation": [100]}, "first and second"),
        ({"validation": []}, "Best on validation: first.\n"),
        ({"validation": [110], "rows": "other"}, "first. The runs read different rows"),
        ({"validation": [0.5], "metric": "accuracy"}, "none is picked"),
    ],
)
def test_the_verdict_knows_its_limits(second, verdict, capsys):
    write_run("first", [150, 100], metric="perplexity")
    write_run("second", **{"metric": "perplexity"} | second)
    assert main(["compare", "first", "second"]) == 0
    assert verdict in capsys.readouterr().out


def test_what_a_pattern_also_matches_is_left_out_and_a_slip_is_refused(capsys):
    write_run("done", [0.5])
    Path("unfinished").mkdir()
    Path("done.ipynb").touch()
    assert main(["compare", "done", "done.ipynb", "unfinished"]) == 0
    assert "unfinished holds no finished run" in capsys.readouterr().out
    for arguments in (["done", "absent"], ["unfinished"], ["done", "--plot", "absent/curves.png"]):
        assert main(["compare", *arguments]) == 2
    Path("done/results.json").write_text("{")
    assert main(["compare", "done"]) == 2
    assert "Cannot read the results" in capsys.readouterr().err
