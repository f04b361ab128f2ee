"""The table of every model, layout and back end.

It needs only what fastreg itself needs, so that `ci/exercise` can walk it in a bare environment.
"""
