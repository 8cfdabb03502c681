"""Tables that define the dtypes and the kernels.

The build reads them to generate loops, and the library reads them again at import, so this
package imports nothing else from ctensor. A spec's index in its table is its id.
"""
