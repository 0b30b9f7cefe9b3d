"""Turns results into tables, charts, JSON objects and SVG."""
