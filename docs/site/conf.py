"""For `make site`. The pages are the repository's own files, and notebooks show their saved outputs."""

import tempfile
from pathlib import Path

import yaml

from trainbook.launchers import gallery

_notebooks = [path.relative_to(gallery.ROOT) for path in gallery.notebooks().values()]
_tasks = sorted({path.parent for path in _notebooks})


def _page_of(task: Path) -> dict[str, object]:
    pages = [{"file": path.as_posix()} for path in _notebooks if path.parent == task]
    return {"file": f"{task}/README", "entries": pages}


# contents.yaml lists the manual, and the gallery is put before it.
_contents = yaml.safe_load(Path(__file__).with_name("contents.yaml").read_text())
_contents["subtrees"].insert(0, {"caption": "Notebooks", "entries": [_page_of(task) for task in _tasks]})
_scratch = tempfile.TemporaryDirectory()
external_toc_path = f"{_scratch.name}/contents.yaml"
Path(external_toc_path).write_text(yaml.safe_dump(_contents))

project = html_title = "trainbook"
extensions = ["myst_nb", "sphinx_external_toc"]
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md"]
include_patterns += [f"{task}/README.md" for task in _tasks] + [path.as_posix() for path in _notebooks]
exclude_patterns = [".*"]
nb_execution_mode = "off"
nb_merge_streams = True
myst_heading_anchors = 3
highlight_language = "text"
html_theme = "furo"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_show_copyright = False
