site_name: raenv
site_description: Reinforcement-learning environments for wireless random access
strict: true
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
exclude_docs: "*.py"
not_in_nav: "examples/*"
hooks: [docs/site_hooks.py]
theme: {name: readthedocs, highlightjs: false}
markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., agents, baselines]
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            preload_modules: [raenv_agents, raenv_baselines]  # raenv exports some of their names
            # Parameters that belong together share a line, which the strict docstring parser would reject.
            docstring_options: {warnings: false}
nav:
  - index.md
  - Start:
      - getting-started.md
      - glossary.md
      - messages.md
  - Systems:
      - leo.md
      - leo-receiver.md
      - leo-footprint.md
      - leo-beams.md
      - leo-two-step.md
      - capture.md
      - tr37868.md
      - orbits.md
      - orbit-scenarios.md
      - constellation.md
      - iot.md
      - mimo.md
      - channel.md
      - devices.md
      - energy.md
      - classes.md
      - settings.md
  - Learning:
      - multi-agent.md
      - training.md
      - constraints.md
      - agents.md
      - models.md
      - export.md
  - Results:
      - comparing.md
      - figures.md
      - benchmark.md
      - leaderboard.md
  - Customizing:
      - extending.md
      - protocol.md
      - systems.md
  - Evidence:
      - validation.md
      - reproducing.md
      - papers/leo-report.md
      - papers/mimo-report.md
      - papers/tr37868-report.md
      - performance.md
  - Reference:
      - api.md
      - code.md
      - changelog.md
