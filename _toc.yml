format: jb-book
root: book/index
parts:
  - caption: I. Semi-gradient Q-learning
    numbered: 1
    chapters:
      - file: book/01_bellman_loss
      - file: book/02_landscape
      - file: book/03_saddles
      - file: book/04_trust
      - file: book/05_switching
      - file: book/06_grid_world
  - caption: II. Policy gradients
    numbered: 1
    chapters:
      - file: book/07_alias
      - file: book/08_features
      - file: book/09_corrections
      - file: book/10_tasks
  - caption: III. Why it works, and when it fails
    numbered: 1
    chapters:
      - file: book/11_convergence
      - file: book/12_counterexamples
      - file: book/13_noise
      - file: book/14_good
  - caption: IV. What to do
    numbered: 1
    chapters:
      - file: book/15_cures
      - file: book/16_forecast
      - file: book/17_ppo
      - file: book/18_your_agent
      - file: book/19_conclusion
  - caption: Reference
    chapters:
      - file: book/notation
      - file: book/replication
      - file: book/errata
      - file: book/bibliography
      - file: book/api
      - file: book/performance
      - file: book/developing
