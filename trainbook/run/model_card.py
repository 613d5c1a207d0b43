"""The README of a saved model, from its run's results."""

import html
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_MADE_UP_SAMPLES = {
    "sample:reviews": "model-written",
    "sample:feedback": "model-written",
    "sample:questions": "model-written",
    "sample:tasks": "model-written",
    "sample:orders": "model-written",
    "sample:nursery": "model-written and program-spoken",
    "sample:birds": "model-written",
    "sample:dinghy": "model-written",
    "sample:leaves": "program-drawn",
}


def model_card(results: Mapping[str, Any], is_transformers: bool) -> str:
    settings, data = results["settings"], results["data"]
    rows = ", ".join(f"{count:,} {split}" for split, count in data.get("rows", {}).items())
    sources = ", ".join(
        map(_public_name, settings["data"] if isinstance(settings["data"], list) else [settings["data"]])
    )
    sizes = dict.fromkeys(str(phase["batch_size"]) for phase in settings.get("phases", [settings]))
    scores = [
        f"| {_plain(name)} | {_score(value)} | {_score(results['baseline'].get(name))} |"
        for name, value in results["metrics"].items()
    ]
    scored_on = "on held-out rows" if results.get("is_held_out", True) else "on rows that it may have trained on"
    lines = [
        "---",
        f"library_name: {'transformers' if is_transformers else 'pytorch'}",
        "tags: [trainbook]",
        "---",
        "",
        f"# {_public_name(settings['model'] or 'A new model')}, trained on {sources}",
        "",
        f"Made by trainbook's `{results['notebook']}` notebook, preset `{settings['preset']}`: "
        f"{results['steps']:,} steps of {' then '.join(sizes)} examples, in {results['precision']}, "
        f"with seed {settings['seed']}. Rows: {rows}.",
        "",
        f"| {scored_on} | this model | baseline |",
        "|---|---|---|",
        *scores,
        "",
        "The scores hold for data like those rows. The terms of the base model and of the data still apply.",
    ]
    if origin := _MADE_UP_SAMPLES.get(str(settings["data"])):
        lines += ["", f"The data is trainbook's bundled, {origin} sample, so this model is a demonstration."]
    return "\n".join(lines) + "\n"


def _score(value: Any) -> str:
    return f"{value:.4f}" if isinstance(value, float) else _plain(str(value))


def _public_name(source: str) -> str:
    """Cards get shared, so a local path keeps only its last part."""
    path = Path(source).expanduser()
    is_pattern = any(character in source for character in "*?[") and "/" in source
    return _plain(path.resolve().name if path.exists() or is_pattern else source)


def _plain(text: str) -> str:
    return re.sub(r"([\\`*\[\]|$~]|\b_+|_+\b)", _escaped, html.escape(" ".join(text.split()), quote=False))


def _escaped(match: re.Match[str]) -> str:
    return "".join("\\" + character for character in match[0])
