"""A tour of the main job: serve a ranker, rank a query over gRPC, and measure the speed."""
