site_name: latentmtl
theme:
  name: material
  font: false
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            inherited_members: true
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
nav:
  - Getting started: index.md
  - Prepare data:
      - files.md
      - data.md
      - untidy-data.md
  - Build a model:
      - targets.md
      - effects.md
      - priors.md
      - regularization.md
      - bottleneck.md
  - Predict and decide:
      - predict.md
      - forecasting.md
      - decisions.md
  - Analyse a study:
      - lme4.md
      - contrasts.md
      - choices.md
  - Check and explain:
      - model-selection.md
      - inspecting.md
  - Run in production:
      - service.md
      - saving.md
      - scaling.md
      - wide-data.md
      - dask.md
  - Worked examples:
      - Overview: examples/index.md
      - examples/repeated.md
      - examples/growth.md
      - examples/forecast.md
      - examples/camera.md
      - examples/newspapers.md
      - examples/experiments.md
      - examples/text.md
  - Reference:
      - glossary.md
      - api.md
      - mathematics.md
      - sources.md
      - limitations.md
  - Benchmarks:
      - Overview: benchmarks/index.md
      - benchmarks/survey.md
      - benchmarks/real-data.md
      - benchmarks/messy.md
      - benchmarks/unseen-tasks.md
      - benchmarks/boosting.md
      - benchmarks/groups.md
      - benchmarks/forecasting.md
      - benchmarks/orange-juice.md
      - benchmarks/text.md
      - benchmarks/priors.md
      - benchmarks/clusters.md
      - benchmarks/duplicates.md
      - benchmarks/bottleneck.md
      - benchmarks/intervals.md
      - benchmarks/noise.md
      - benchmarks/decisions.md
      - benchmarks/likelihoods.md
      - benchmarks/zeros.md
      - benchmarks/choices.md
      - benchmarks/lme4.md
      - benchmarks/speed.md
      - benchmarks/growth.md
      - benchmarks/service.md
      - benchmarks/dask.md
  - Extend:
      - extend/architecture.md
      - extend/prior.md
      - extend/likelihood.md
      - extend/effect.md
      - extend/saved-format.md
      - extend/contributing.md
