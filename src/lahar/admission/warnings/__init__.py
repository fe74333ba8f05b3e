"""What an admissible object asks for in vain. The webhooks, `check` and `simulate` all say it.

`parts` splits an object into the pieces that can be judged alone. `specs`, `marks` and `support`
each hold a table of what can be in vain, and `survey` settles it against the cluster.
"""
