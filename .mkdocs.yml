site_name: exposure-zoo
site_dir: dist/manual
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            # A model's signature is made when its class is, so the source alone does not show it.
            force_inspection: true
validation: {anchors: warn, omitted_files: warn}
nav:
  - index.md
  - tutorial.md
  - your-data.md
  - Models:
      - models/mediation.md
      - models/distributed-lag.md
      - models/case-crossover.md
      - models/penalised-lags.md
      - models/spatial-slopes.md
      - models/infection.md
      - models/individuals.md
      - models/latent-exposure.md
  - Workflow: [fitting.md, families.md, autocorrelation.md, priors.md, comparing.md, reporting.md, many-fits.md, own-model.md, from-r.md]
  - Data: [data.md, data-sources.md]
  - Evidence: [validation.md, performance.md]
  - Reference: [file-format.md, api.md, architecture.md]
