"""Warnings about fields that are valid but have no effect, for webhooks, `check` and `simulate`.

`parts` splits an object into itself and its templates. `specs`, `metadata` and `unsupported` list
the possible warnings, and `collector` keeps those that apply to the cluster and its configuration.
"""
