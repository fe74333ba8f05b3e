"""Runs the `lahar` command in this process, which is quicker than starting one."""

import re

from typer.testing import CliRunner

from lahar.api.errors import InputError
from lahar.cli.app import app


class Terminal:
    def __init__(self, kubeconfig=None):
        self.env = {"KUBECONFIG": str(kubeconfig)} if kubeconfig else {}

    def invoke(self, line, *more, stdin=None):
        return CliRunner().invoke(
            app, [*line.split(), *map(str, more)], stdin, self.env, prog_name="lahar"
        )

    def __call__(self, line, *more, stdin=None):
        """What a command that succeeds prints."""
        result = self.invoke(line, *more, stdin=stdin)
        assert result.exit_code == 0, result.exception or result.output
        return result.stdout

    def jobs(self, flags=""):
        """The rows of `job list -o wide`, whose cells may have spaces in them."""
        lines = self(f"job list -o wide {flags}").splitlines()
        header, *rows = (re.split(r"\s{3,}", line.strip()) for line in lines)
        return [dict(zip(header, row, strict=True)) for row in rows]

    def table(self, line):
        header, *rows = (row.split() for row in self(line).splitlines())
        return [dict(zip(header, row, strict=True)) for row in rows]

    def error(self, line, *more, stdin=None):
        """What a command that fails on bad input says."""
        error = self.invoke(line, *more, stdin=stdin).exception
        assert isinstance(error, InputError), error
        return str(error)
