# Jobs of local models on vLLM, which brings its own torch, transformers and pydantic.
channels: [conda-forge]
dependencies:
  - python=3.14
  - pip
  - pip:
      - accelerate==1.*
      - fastexcel==0.22.*
      - filelock==4.*
      - genai-prices==0.*
      - httpx2==2.*
      - networkx==3.*
      - polars==2.2.*
      - pyarrow==27.*
      - rich==15.*
      - scikit-learn==1.10.*
      - tenacity==9.*
      - vllm==0.36.*
