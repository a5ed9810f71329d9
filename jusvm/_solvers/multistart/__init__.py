"""The global search of the nonconvex USVMs of Li, Qin and Liu."""
