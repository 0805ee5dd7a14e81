"""Prometheus metrics, read from Redis at each scrape."""

from celery_watermarks.metrics.collector import WatermarksCollector

__all__ = ["WatermarksCollector"]
