site_name: jaxglm
site_description: Regression and mixed models for Python, on JAX, with R's formulas and R's numbers
exclude_docs: "*.py*"
hooks: [docs/hooks.py]

theme:
  name: mkdocs

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Getting started: index.md
  - From a design to a model: choosing.md
  - Coming from:
      - R: from-r.md
      - statsmodels: from-statsmodels.md
  - Models:
      - Fitting: fitting.md
      - Formulas and tables: formulas.md
      - Families and links: families.md
      - Formulas for any parameter: predictors.md
      - Censored and truncated responses: censored.md
      - Nonlinear models: nonlinear.md
      - Correlated residuals: residuals.md
      - Relatives, places and studies: related.md
      - Smooths: smooths.md
      - Priors and penalties: priors.md
      - Warnings: warnings.md
  - Analysis:
      - Tests and selection: tests.md
      - Intervals: intervals.md
      - Robust standard errors: robust.md
      - Predictions and checks: effects.md
      - Marginal means, contrasts and slopes: means.md
      - Simulation and bootstraps: simulation.md
      - Posterior samples: posterior.md
      - Summaries and tables: tables.md
      - Plots: plots.md
      - Saving a fit: saving.md
  - With other libraries:
      - The JAX layer: jax.md
      - scikit-learn: sklearn.md
  - Reference:
      - API: api.md
      - Methods: methods.md
      - Limits: limits.md
      - Performance: performance.md
      - The cache: cache.md
      - Data sets: data.md
      - Contributing: contributing.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/fit_methods.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
