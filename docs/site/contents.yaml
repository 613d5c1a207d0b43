root: README
subtrees:
  - caption: Notebooks
    entries:
      - file: image-classification/README
        entries: [{ glob: image-classification/* }]
      - file: text-classification/README
        entries: [{ glob: text-classification/* }]
      - file: language-modeling/README
        entries: [{ glob: language-modeling/* }]
      - file: question-answering/README
        entries: [{ glob: question-answering/* }]
  - caption: Manual
    entries:
      - file: docs/running
      - file: docs/data
      - file: docs/finished-runs
      - file: docs/mixtures
      - file: docs/workers-and-resuming
      - file: docs/clusters
      - file: docs/results
      - file: docs/architecture
      - file: docs/adding-a-notebook
      - file: docs/development
      - file: CHANGELOG
