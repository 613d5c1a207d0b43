"""A finished run's folder without training. All that must stay private in it has the word `private`."""

import json
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_notebook, new_output

from trainbook.run.model_card import model_card
from trainbook.storage.files import write_json
from trainbook.storage.run_folder import RunFolder

PARAMETERS = """\
data = None  # café, or "/home/private/old file.csv"
stop_words: str = "private/lists/stop.txt"
db_password = (
    "private-1"
)
api_key = os.environ.get("KEY", "private-2")
max_tokens = 5
"""


def finished_run(record=None, **given):
    settings = {
        "preset": "laptop", "seed": 0, "batch_size": 1, "model": "org/bert-v1.1", "output_dir": "private/run",
        "data": ["/private, too/a_*.txt", "~/private/b c.txt", "org/set"], "validation_data": "../private/v",
        "training_args": {"logging_dir": "private/logs"}, "extra_metrics": {"private/mine.py": {}},
        "publish": "file:///private/place", "text_column": "question/answer/0", "my_list": "/private/list",
    } | given  # fmt: skip
    data = {"source": ", ".join(settings["data"]), "rows": {"train": 1}}
    results = {
        "notebook": "mine", "settings": settings, "data": data, "steps": 1, "precision": "fp32",
        "metrics": {"bits_per_token": 1.0}, "baseline": {"bits_per_token": 2.0},
        "skipped_images": {"private.jpg": "cut short"},
    }  # fmt: skip
    cells = [
        new_code_cell(PARAMETERS, metadata={"tags": ["parameters"], "papermill": {"status": "private"}}),
        new_code_cell(
            "data = '/private/a.csv'\nhub_token = 'private-3'", metadata={"tags": ["injected-parameters"]}
        ),
        new_code_cell("%time rows = read('/home/private/more.csv')", execution_count=3),
    ]
    cells[-1].outputs = [new_output("stream", text="a private row, private-1 and private-3")]
    files = {
        "report.ipynb": nbformat.writes(new_notebook(cells=cells, metadata={"papermill": {"path": "/private"}})),
        "model/README.md": model_card(results, True),
        "model/config.json": json.dumps({"text": {"_name_or_path": "/private/bert"}, "id2label": {"0": "/r/a/b"}}),
        "notebook_code.py": "listed = !ls\n" + PARAMETERS,
        "task.py": "service_key = 'private-4'\nPROMPT = 'yes/no/maybe'\n",
        **dict.fromkeys(["log.jsonl", "model/model.safetensors", "model/trained_on.npz"], "1" * 20_000),
        **dict.fromkeys(["predictions.json", "predictions.csv"], "a private row"),
        **dict.fromkeys(["s3.env", "model/s3.env", "model/notes.json", "model/old/config.json"], "private"),
    }
    for name, text in files.items():
        Path("run", name).parent.mkdir(parents=True, exist_ok=True)
        Path("run", name).write_text(text)
    write_json(Path("run/run.json"), {"settings": settings, "data": data} | (record or {}))
    write_json(Path("run/results.json"), results)
    return RunFolder("run")
