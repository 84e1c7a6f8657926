site_name: primlab
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_hooks.py]

theme:
  name: material
  font: false  # or the pages would fetch theirs from the internet
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 4}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            extensions: [docs/site_hooks.py]
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - README.md
      - concepts.md
      - course.md
  - Guides:
      - widgets.md
      - inspecting.md
      - handouts.md
      - arrays.md
      - measuring.md
      - ladders.md
      - tracing.md
      - schedules.md
      - models.md
      - logs.md
      - onednn.md
      - gpu.md
      - graphs.md
  - Reference:
      - api.md
      - supported.md
      - graph-ops.md
      - formats.md
      - command-line.md
      - method.md
      - performance.md
      - caches.md
  - Inside:
      - architecture.md
      - extending.md
      - kernels.md
      - gpu-kernels.md
      - development.md
