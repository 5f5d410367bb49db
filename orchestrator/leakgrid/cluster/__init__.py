"""Everything that touches Ray. Import it only where `leakgrid.loopback.environment` is in force."""
