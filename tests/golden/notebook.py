"""Writes a session, with imports, code that names variables, and a part that it cannot save."""

import os
import sys
import xml.dom.minidom
from math import sqrt

import numpy as np

import achar


class Scaler:
    def apply(self, x):
        return sqrt(x) * scale


scale, scaler, grid = 2, Scaler(), np.arange(3)
state = {"grid": grid, "batches": (i for i in grid), "parse": xml.dom.minidom.parseString}

if not os.path.exists(sys.argv[1]):
    achar.save_session(sys.argv[1], exclude=["os", "sys"])
