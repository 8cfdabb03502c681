# Written by tools/make_stubs.py. Do not edit.

