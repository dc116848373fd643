"""Saved launches, whatever their format."""
