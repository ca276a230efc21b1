# The data that dvc.yaml trains on, and the options for reading it.
# Each recipe's own parameters are in models/*/params.toml.
search:
  data: build/dvc/search/generated.parquet
  options: ""
feed:
  data: build/dvc/feed/generated
  options: ""
