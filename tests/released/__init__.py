"""What version 0.1.0 (commit 4d88b3a) released, which every later version must keep.

These tests use public names only, and pass against that commit. If one fails, change the package.
The files in recorded/ were written by that commit's code, through record.py.
"""
