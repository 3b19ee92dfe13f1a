"""The command line. Commands import NumPy, Polars and Numba only when they run, so that `--help` is instant."""

import sys

from mdistance.errors import SettingError
from mdistance.messages import Option
from mdistance.registry import import_plugins

# Plug-ins must be registered before any command is declared, because their parameters become options.
try:
    import_plugins()
except SettingError as error:
    print(f"Error: {error.message.render_text(Option.to_flag)}", file=sys.stderr)
    sys.exit(2)
