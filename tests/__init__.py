"""A package, so that pytest puts none of its folders on sys.path.

There `kernels` would pass for a top-level module, which transformers imports if it finds one.
"""
