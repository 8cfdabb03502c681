"""The operands and parameters of every kernel, in one .pxd file per family. Operators and backends share them."""
