"""`kf.aten_ops`: an op for each function of torch's that a library overrides, made from torch's own samples."""
