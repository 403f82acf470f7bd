# conda env create -f environment.yml
# Every package comes from conda-forge: mixing its numeric packages with pip's can load two OpenMP runtimes.
name: cltoolkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pytorch>=2.6,<3
  - torchvision>=0.21,<1
  - numpy>=1.26,<3
  - scipy>=1.11
  - threadpoolctl>=3.5
  - matplotlib-base>=3.8,<4
  - seaborn-base>=0.13,<1
  - pandas>=2
  - ipywidgets>=7.7,<9
  - jupyterlab>=4.2,<5
  - tqdm>=4.66,<5
  - filelock>=3.12
  - pillow>=10.1
  - platformdirs>=4,<5
  - pooch>=1.8,<2
  - pyarrow>=15
  - pip
  - pip:
      - --editable .
