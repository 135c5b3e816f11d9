site_name: Wengert
theme:
  name: readthedocs
  highlightjs: false
hooks: [tools/api_reference.py]
markdown_extensions: [tables]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - from_jax.md
  - transformations.md
  - sparse.md
  - bayesian.md
  - serving.md
  - deploying.md
  - calling.md
  - devices.md
  - accelerators.md
  - debugging.md
  - ecosystem.md
  - interchange.md
  - performance.md
  - compatibility.md
  - accuracy.md
  - limits.md
  - export_format.md
  - extending.md
  - architecture.md
