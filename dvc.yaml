# The recipes as one graph: see models/README.md. Each step lists the files that it imports.
stages:
  search_generate:
    cmd: python models/search/generate.py --out build/dvc/search/generated.parquet
    deps: [models/search/generate.py]
    outs: [build/dvc/search/generated.parquet]

  search_train:
    cmd: >-
      python models/search/train.py --data "${search.data}" ${search.options}
      --out build/dvc/search/bundle --report build/dvc/search
    deps:
      - ${search.data}
      - models/search/generate.py
      - models/search/judgements.py
      - models/search/parallel.py
      - models/search/params.py
      - models/search/report.py
      - models/search/tradeoff.py
      - models/search/train.py
    params:
      - models/search/params.toml:
    outs:
      - build/dvc/search/bundle
      - build/dvc/search/importance.csv
      - build/dvc/search/tradeoff.csv
      - build/dvc/search/tradeoff.png
    metrics: [build/dvc/search/metrics.json]

  feed_generate:
    cmd: python models/feed/generate.py --out build/dvc/feed/generated
    deps:
      - models/feed/dataset.py
      - models/feed/generate.py
      - models/feed/kuairand.py
    outs: [build/dvc/feed/generated]

  feed_prepare:
    cmd: >-
      python models/feed/prepare.py --data "${feed.data}" ${feed.options}
      --out build/dvc/feed/rows
    deps:
      - ${feed.data}
      - models/feed/dataset.py
      - models/feed/features.toml
      - models/feed/generate.py
      - models/feed/kuairand.py
      - models/feed/params.py
      - models/feed/prepare.py
    params:
      - models/feed/params.toml: [utc_offset_hours]
    outs: [build/dvc/feed/rows]

  feed_train:
    cmd: python models/feed/train.py --rows build/dvc/feed/rows --out build/dvc/feed/run
    deps:
      - build/dvc/feed/rows
      - models/feed/checkpoint.py
      - models/feed/counts.py
      - models/feed/dataset.py
      - models/feed/hashing.py
      - models/feed/learner.py
      - models/feed/networks.py
      - models/feed/parallel.py
      - models/feed/params.py
      - models/feed/train.py
    params:
      - models/feed/params.toml:
    outs: [build/dvc/feed/run/checkpoint.pt]
    metrics: [build/dvc/feed/run/metrics.json]

  feed_publish:
    cmd: >-
      python models/feed/publish.py --rows build/dvc/feed/rows --run build/dvc/feed/run
      --repository build/dvc/feed/repository
    deps:
      - build/dvc/feed/rows
      - build/dvc/feed/run/checkpoint.pt
      - models/feed/checkpoint.py
      - models/feed/counts.py
      - models/feed/dataset.py
      - models/feed/hashing.py
      - models/feed/learner.py
      - models/feed/networks.py
      - models/feed/params.py
      - models/feed/pipeline.toml
      - models/feed/publish.py
    outs: [build/dvc/feed/repository]
