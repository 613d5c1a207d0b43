"""A mixture's YAML, and the files of templates that it names, checked before any data is read."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from trainbook.errors import TrainbookError, unknown_name
from trainbook.readers.sources import sample_folder
from trainbook.readers.tables import ENDINGS, WORKBOOKS
from trainbook.settings.reading import Header, Share, TableOptions, table_options
from trainbook.storage.structures import read_yaml
from trainbook.storage.text_files import ending
from trainbook.t0.templates import Template, TemplateFault

_MOST_SKIPPED_SHARE = 0.25  # a row counts if any one of its templates lacks a value

BUNDLED = Path(__file__).parent / "mixtures"
Checked = TypeVar("Checked", bound=BaseModel)


@dataclass(frozen=True)
class Entry:
    """A data set of a mixture. `data` is a file or a saved data set's folder, or else a Hub id."""

    name: str
    data: Path | str
    config: str | None
    split: str | None
    templates: dict[str, Template]
    options: TableOptions = field(default_factory=TableOptions)
    max_skipped_share: float = _MOST_SKIPPED_SHARE
    balanced: bool = False


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _TemplateFields(_Fields):
    jinja: str
    answer_choices: str | None = None


class _EntryFields(_Fields):
    data: str
    config: str | None = None
    split: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header: Header = None
    max_skipped_share: Share = _MOST_SKIPPED_SHARE
    balanced: bool = False
    answer_choices: str | None = None
    templates: Any


class _MixtureFields(_Fields):
    extends: str | None = None
    train: dict[str, Any] = {}
    held_out: dict[str, Any] = {}


def read_entries(data: str, is_for_training: bool = True) -> tuple[list[Entry], list[Entry]]:
    """The data sets to train on, and those held out."""
    groups = _read_mixture(_locate(data, Path()), seen=())
    for group, entries in groups.items():
        if not entries and (is_for_training or group == "held_out"):
            raise TrainbookError(f"data {data} has nothing under {group}. Add a data set, or extend a mixture.")
    return list(groups["train"].values()), list(groups["held_out"].values())


def _locate(data: str, folder: Path) -> Path:
    if data.startswith("mixture:"):
        name, known = data.removeprefix("mixture:"), [path.stem for path in BUNDLED.glob("*.yaml")]
        if name not in known:
            raise unknown_name("mixture", name, known)
        return BUNDLED / f"{name}.yaml"
    path = sample_folder(data) if data.startswith("sample:") else folder / Path(data).expanduser()
    path = path / "mixture.yaml" if path.is_dir() else path
    if ending(path) not in (".yaml", ".yml", ".json"):
        raise TrainbookError(
            f"data {data} is not a mixture. Give a YAML file that names your data sets and their templates, "
            "as at the end of the notebook."
        )
    return path


def _read_mixture(path: Path, seen: tuple[Path, ...]) -> dict[str, dict[str, Entry]]:
    if path.resolve() in seen:
        raise TrainbookError(f"{path} extends itself. Remove one of the extends lines.")
    fields = _checked(_MixtureFields, _read_yaml(path), str(path))
    groups: dict[str, dict[str, Entry]] = {"train": {}, "held_out": {}}
    if fields.extends:
        groups = _read_mixture(_locate(fields.extends, path.parent), (*seen, path.resolve()))
    for group, entries in groups.items():
        for name, content in getattr(fields, group).items():
            if content is not None:
                entries[name] = _read_entry(name, content, path, is_held_out=group == "held_out")
            elif entries.pop(name, None) is None:
                raise TrainbookError(f"{path}: data set {name} is empty. Indent its data and templates under it.")
    return groups


def _read_entry(name: str, content: Any, path: Path, is_held_out: bool) -> Entry:
    fields = _checked(_EntryFields, content, f"{path}, data set {name}")
    if fields.balanced and not is_held_out:
        raise TrainbookError(f"{path}, data set {name}: only a held-out data set is balanced. Remove that line.")
    listed = fields.templates
    if isinstance(listed, str):
        path_of_templates = path.parent / Path(listed).expanduser()
        listed = _from_promptsource(_read_yaml(path_of_templates), is_held_out)
    else:
        path_of_templates = path
    if not isinstance(listed, dict) or not listed:
        raise TrainbookError(
            f"{path_of_templates} has no usable templates for data set {name}. Give each a name, as in "
            'ask: "{{ question }} ||| {{ answer }}". Held-out ones need answer_choices.'
        )
    templates = {}
    for title, each in listed.items():
        where = f"{path_of_templates}, data set {name}, template {title}"
        given = _checked(_TemplateFields, {"jinja": each} if isinstance(each, str) else each, where)
        choices = given.answer_choices if "answer_choices" in given.model_fields_set else fields.answer_choices
        if is_held_out and not choices:
            raise TrainbookError(f"{where}: a held-out task is scored by ranking. Give it answer_choices.")
        try:
            templates[str(title)] = Template(given.jinja, choices)
        except TemplateFault as fault:
            raise TrainbookError(f"{where}: {fault}") from None
    file = path.parent / Path(fields.data).expanduser()
    is_file = file.exists() or ending(file) in ENDINGS
    if is_file and not file.is_dir() and (fields.split or (fields.config and ending(file) not in WORKBOOKS)):
        raise TrainbookError(f"{path}, data set {name}: a file has no config or split. Remove those lines.")
    options = table_options(dict(fields))
    if (not is_file or file.is_dir()) and (unused := sorted(options.keys() - {"config"})):
        raise TrainbookError(f"{path}, data set {name}: only a file has the key {unused[0]}. Remove that line.")
    data = file.resolve() if is_file else fields.data
    return Entry(
        name, data, fields.config, fields.split, templates, options, fields.max_skipped_share, fields.balanced
    )


def _from_promptsource(content: Any, is_held_out: bool) -> Any:
    """As in T0, templates of the data set's original task come first, and they alone are scored."""
    if not isinstance(content, dict) or "dataset" not in content or not isinstance(content.get("templates"), dict):
        return content

    def is_original(template: dict[str, Any]) -> bool:
        return bool((template.get("metadata") or {}).get("original_task", True))

    listed = {key: each for key, each in content["templates"].items() if isinstance(each, dict)}
    return {
        each.get("name", key): {name: each.get(name) for name in ("jinja", "answer_choices")}
        for key, each in sorted(listed.items(), key=lambda pair: not is_original(pair[1]))
        if not is_held_out or (is_original(each) and each.get("answer_choices"))
    }


def _checked(kind: type[Checked], content: Any, where: str) -> Checked:
    if not isinstance(content, dict):
        raise TrainbookError(f"{where} should be a mapping, with the keys {', '.join(kind.model_fields)}.")
    for key in content:
        if key not in kind.model_fields:
            raise TrainbookError(f"{where}: {unknown_name('key', str(key), kind.model_fields)}")
    try:
        return kind(**content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise TrainbookError(f"{where}, {problem['loc'][0]}: {problem['msg'].lower()}. Correct it.") from None


def _read_yaml(path: Path) -> Any:
    return read_yaml(
        path, "Correct the YAML, in which a template that starts with a brace or holds a colon needs quotes."
    )
