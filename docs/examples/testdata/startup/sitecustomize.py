"""Makes the tests' Python start and end sooner, by keeping the garbage collector away from the libraries."""

import gc
import importlib

gc.disable()
importlib.import_module("zmq")
gc.freeze()
gc.enable()
