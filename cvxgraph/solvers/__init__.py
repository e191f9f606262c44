"""Problem in, certified solution out. No solver depends on a particular model."""
