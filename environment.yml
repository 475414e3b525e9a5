# conda env create -f environment.yml && conda activate autograd-clinic && grader lab
name: autograd-clinic
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu>=2.6
  - jupyterlab
  - jupytext
  - nbgrader>=0.9.5,<0.10
  - matplotlib-base
  - python-graphviz
  - click
  - rich
  - pytest
  - pytest-xdist
  - hypothesis
  - expecttest
  - libcst
  - cloudpickle
  - charset-normalizer
  - segno
  - myst-nb
  - furo
  - hatchling
  - pip
  - pip:
      - playwright
      - -e .
