"""Running `svm-cvx` within the test's own process."""

from typer.testing import CliRunner

from svm_cvx.cli.main import app


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
