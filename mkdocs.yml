# `make docs` builds this site with Zensical. Any warning fails it, such as a dead link or anchor.
site_name: dmvc
docs_dir: build/pages  # docs/gather.py fills it
site_dir: build/site
use_directory_urls: false  # so that it can be read from disk, with no server

theme:
  font: false  # the default comes from the network
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false}  # load() describes its **options
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Clustering:
      - inputs.md
      - messy-data.md
      - missing-views.md
      - choosing.md
      - tree.md
      - analysis.md
      - embeddings.md
      - single-cell.md
  - Methods:
      - methods.md
      - graph.md
      - tcgl.md
      - ciscal.md
  - Comparing methods:
      - trials.md
      - own-methods.md
      - leaderboard.md
  - Large data:
      - scaling.md
      - data-lake.md
      - deployment.md
  - Reference:
      - api.md
      - python.md
      - commands.md
      - benchmarks.md
      - architecture.md
      - changelog.md
      - Licence: licence.md
