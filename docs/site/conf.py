"""For `make site`. The pages are the repository's own files, and notebooks show their saved outputs."""

project = html_title = "trainbook"
extensions = ["myst_nb", "sphinx_external_toc"]
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "*-*/README.md", "*-*/*.ipynb"]
exclude_patterns = [".*"]
external_toc_path = "docs/site/contents.yaml"
nb_execution_mode = "off"
nb_merge_streams = True
myst_heading_anchors = 3
highlight_language = "text"
html_theme = "furo"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_show_copyright = False
