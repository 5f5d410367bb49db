"""Draws the tables that it is handed. Internal: the public interface is `leakgrid`."""
