# The settings of Zensical, which `make docs` runs after scripts/collect_manual.py.
site_name: bistable
docs_dir: build/manual
use_directory_urls: false  # so that site/index.html opens from the disk
theme:
  font: false  # nothing is fetched from elsewhere
  features: [content.code.copy, navigation.sections, navigation.footer]
extra_css: [site.css]
markdown_extensions: [tables, pymdownx.superfences, {toc: {permalink: true, toc_depth: 2}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            members_order: source
            filters: ["!^_", "^__call__$"]
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
nav:
  - Start: [Overview: index.md, tutorial.md, concepts.md]
  - Guides:
      - reproduction.md
      - overfitting.md
      - solvers.md
      - deep-networks.md
      - sources.md
      - cleaning.md
      - sweeps.md
      - processes.md
      - reports.md
      - wandb.md
      - python.md
      - extending.md
      - plugins.md
      - problems.md
  - Results:
      - authors-experiments.md
      - other-papers.md
      - solver-results.md
      - stability.md
      - single-level.md
      - table-defaults.md
      - cleaning-results.md
      - speed.md
  - Reference:
      - extension-points.md
      - api.md
      - keys.md
      - data-files.md
      - datasets.md
      - images.md
      - hypergradients.md
      - schedules.md
      - lightning-and-hydra.md
      - sweep-reference.md
      - device-reference.md
      - solver-reference.md
      - report-reference.md
      - wandb-reference.md
      - run-folders.md
      - stored-formats.md
      - models.md
      - language-models.md
      - overfitting-methods.md
      - cleaning-methods.md
      - methods.md
      - code.md
      - CHANGELOG.md
