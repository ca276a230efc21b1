"""The models of RankLib, Solr, and the LTR plugins of Elasticsearch and OpenSearch."""
