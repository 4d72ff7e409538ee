"""The stock app: ``hypercorn agui_trio.app:app --worker-class trio``"""

import sys

from .errors import ConfigurationError
from .process import log_to_stderr, tune_for_serving
from .settings import Settings
from .stock import build_app

log_to_stderr()

try:
    app = build_app(Settings.load())
except ConfigurationError as error:
    sys.exit(f"agui_trio: {error.message}")

app.before_serving(tune_for_serving)  # a host that mounts the app sends it no lifespan
