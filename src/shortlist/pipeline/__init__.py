"""Chains of served models, blends, filters and caps, declared in TOML and called like a model."""

from shortlist.pipeline.declaration import PIPELINE_FILE
from shortlist.pipeline.scorer import BoundPipeline, Member, Pipeline, read_pipeline

__all__ = ["PIPELINE_FILE", "BoundPipeline", "Member", "Pipeline", "read_pipeline"]
