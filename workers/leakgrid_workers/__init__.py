"""Trains and audits one model in a plain process. Internal: the public interface is `leakgrid`."""
