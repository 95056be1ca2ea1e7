site_name: nabla_lite
site_dir: build/site
strict: true
validation: { omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn }
hooks: [tools/manual.py]
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
plugins:
  - search:
      separator: '[\s\-.,()\[\]=]+' # so that a name is found inside code too
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            merge_init_into_class: true
            separate_signature: true
            show_root_toc_entry: false
            show_source: false
nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - examples.md
      - platforms.md
  - Manual:
      - api.md
      - functions.md
      - transforms.md
      - nn.md
      - optim.md
      - data.md
      - checkpoints.md
      - science.md
      - precision.md
      - pytorch.md
      - spellings.md
      - gpu.md
      - distributed.md
      - deployment.md
      - debugging.md
  - Background:
      - performance.md
      - numerics.md
      - reliability.md
      - architecture.md
      - extending.md
