"""ScalarFunctions, weights and arrays in files."""
