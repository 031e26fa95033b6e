# From a Common Crawl dump to shards like FineWeb-Edu's: edusieve run run_configs/fineweb-edu.yaml
# Each step reads the one before, and writes to a folder of its name in `output`.
output: fineweb-edu

prepare:
  crawl: CC-MAIN-2024-10
  # A sample. Raise this or remove it, and run again: a whole dump has 90,000 files of 1 GB.
  files: 10

curate:
  dedup: near
  dedup_within: dump
  threshold: 3

export:
  shard_size: 2GB
