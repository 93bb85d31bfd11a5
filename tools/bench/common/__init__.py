"""What several benchmarks share.

`against_build.py` imports these with an older build of `aoe`, so they use only its public API.
"""
