title: Hidden Bias in Reinforcement Learning
author: the rlbias_core authors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [.venv, .replaced, _build, node_modules, "book/results/**", "**/.ipynb_checkpoints"]
execute:
  # make book empties the cache, which does not notice a change to the package, and fills it under nbval.
  execute_notebooks: cache
  timeout: 900
  # scripts/own_warnings.py fails the build on the part of it that is ours.
  stderr_output: remove
repository:
  # The book's address on GitHub, as https://github.com/OWNER/NAME. It turns on the Colab and Binder buttons.
  url: ""
bibtex_bibfiles: [book/references.bib]
parse:
  myst_enable_extensions: [colon_fence, dollarmath]
sphinx:
  local_extensions: {downloads: scripts, folds: scripts, own_warnings: scripts, reading: scripts, references: scripts}
  config:
    include_patterns: ["book/**"]
    # Jupyter Book's usual list, less thebe, whose script fails without a network.
    extensions:
      - sphinx_togglebutton
      - sphinx_copybutton
      - myst_nb
      - jupyter_book
      - sphinx_comments
      - sphinx_external_toc
      - sphinx_design
      - sphinx_book_theme
      - sphinx_multitoc_numbering
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx-mathjax-offline
      - sphinxcontrib.bibtex
      - downloads
      - folds
      - own_warnings
      - reading
      - references
    autodoc_member_order: bysource
    autodoc_typehints: none
    napoleon_use_ivar: true
    napoleon_attr_annotations: false
    bibtex_default_style: plain
    bibtex_reference_style: round_brackets
    myst_heading_anchors: 3
    numfig_format: {figure: "Figure\u00a0%s", lemma: "Lemma\u00a0%s", proposition: "Proposition\u00a0%s", theorem: "Theorem\u00a0%s"}
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_theme_options:
      navbar_persistent: []
      use_download_button: true
    nb_code_prompt_hide: Hide code
    nb_code_prompt_show: Show code
    nb_execution_show_tb: true
    nb_merge_streams: true
    # A widget needs a kernel, so a page shows the panel's picture instead.
    nb_ipywidgets_js: {}
    nb_mime_priority_overrides: [[html, application/vnd.jupyter.widget-view+json, null]]
