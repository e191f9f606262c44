"""Certificates for a solution, computed independently of the method that found it."""
