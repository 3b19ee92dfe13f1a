"""Helpers that know nothing about recommenders: compilation, threads, locks, files, durations and settings."""
