"""Seeded random graphs, run through Kiln and judged against eager PyTorch.

A case is plain graph text whose comments give its sizes and data (case.py), so a find can be shrunk
line by line and kept in regressions/. See __main__.py for the command.
"""
