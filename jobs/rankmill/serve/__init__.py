"""The reranker. Nothing here loads Spark, Java or PyTorch."""
