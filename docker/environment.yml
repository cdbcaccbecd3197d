# The last stack on which stock Theano has a GPU: pygpu has no build for a later Python.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.10
  - pygpu=0.7.6
  - cudatoolkit=10.1.243
  - cudnn=7.6.5.32
  - numpy=1.23.5
  - openblas=0.3.34
  - pip
