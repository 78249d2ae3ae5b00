"""Starts and ends Python sooner in tests, by keeping the garbage collector away from zmq."""

import gc
import importlib

gc.disable()
importlib.import_module("zmq")
gc.freeze()
gc.enable()
