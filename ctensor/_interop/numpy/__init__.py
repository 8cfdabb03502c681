"""NumPy's ufunc and function protocols."""
