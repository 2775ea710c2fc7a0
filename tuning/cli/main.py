"""The `dgtune` command."""

import io
import os
import sys
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from dgtune.utils.errors import DgtuneError, InputError
from dgtune.utils.redaction import redact

_COMMANDS = {
    "run": "Run, resume or extend a sweep. With no arguments, the offline demo.",
    "compare": "Compare models and selection rules.",
    "report": "Write one self-contained HTML page.",
    "status": "Show a sweep's progress and failures.",
    "ui": "Open the MLflow UI on a sweep's runs.",
    "sync": "Synchronize MLflow with the records.",
    "export": "Write the selected checkpoint as a deployable model.",
    "predict": "Classify images, arrays or table rows with an exported model, as CSV.",
    "evaluate": "Score an exported model on labeled data, overall and by domain.",
    "data": "Check or download a dataset.",
}

app = App(
    name="dgtune",
    help="Hyperparameter search and model selection for domain generalization.",
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    result_action="return_int_as_exit_code_else_zero",
)
# Each module is imported only when its command is used.
for index, (name, summary) in enumerate(_COMMANDS.items()):
    app.command(f"dgtune.cli.commands.{name}:{name}", name=name, help=summary, sort_key=index)


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = app(sys.argv[1:], exit_on_error=False)
        sys.stdout.flush()
    except CycloptsError:
        status = 2
    except DgtuneError as error:
        print(f"Error: {redact(error)}", file=sys.stderr)
        status = 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        status = 1
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Flushing at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except OSError as error:
        print(f"Error: {redact(error)}", file=sys.stderr)
        status = 1
    sys.exit(status)
