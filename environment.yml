# In a clone: conda env create -f environment.yml, conda activate primlab, primlab lab
name: primlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - onednn>=3
  - anywidget>=0.9
  - filelock>=3.12
  - ipywidgets>=7.7.1
  - jupyterlab>=4
  - matplotlib-base>=3.8.4
  - ml_dtypes>=0.5.1,!=0.7.0
  - numba>=0.68,<0.69
  - numpy>=2
  - pandas>=2.2.2
  - pillow>=10
  - platformdirs>=4
  - psutil>=5.9.4
  - threadpoolctl>=3
  - tqdm>=4.66
  - pip
  - pip:
      - pypdfium2>=5
      - svglib>=2.6
      - -e .
