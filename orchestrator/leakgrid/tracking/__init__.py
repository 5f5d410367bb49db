"""Everything that touches MLflow. Import it only where `leakgrid.loopback.environment` is in force."""
