site_name: constrained-gp
site_dir: output/manual
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            members_order: source
            docstring_options:
              warn_missing_types: false
nav:
  - Tutorial: index.md
  - Guide:
      - fitting.md
      - shapes.md
      - studies.md
      - questions.md
      - figures.md
      - warnings.md
      - formulas.md
      - many.md
      - surfaces.md
      - sparse.md
      - saving.md
      - numpyro.md
      - examples.md
      - extending.md
      - devices.md
      - from_other_tools.md
      - truncated_normal.md
  - Reference:
      - priors.md
      - library.md
      - kernel.md
      - api.md
      - benchmarks.md
      - paper.md
      - design.md
