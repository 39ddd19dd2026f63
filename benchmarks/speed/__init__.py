"""Latency, throughput and memory, against peer libraries and against an earlier commit."""
