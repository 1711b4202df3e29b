# Tables, figures and the report, and jobs of served models and rule agents.
channels: [conda-forge]
dependencies:
  - python=3.14
  - pip
  - pip:
      - fastexcel==0.22.*
      - filelock==4.*
      - genai-prices==0.*
      - httpx2==2.*
      - jinja2==3.1.*
      - matplotlib==3.11.*
      - networkx==3.*
      - noto-cjk-sans-jp-regular==0.0.1
      - numpy==2.*
      - pillow==13.*
      - polars==2.2.*
      - psutil==7.*
      - pyarrow==27.*
      - pydantic==2.14.*
      - pyyaml==6.*
      - rich==15.*
      - scikit-learn==1.10.*
      - scipy==1.18.*
      - seaborn==0.13.*
      - tenacity==9.*
