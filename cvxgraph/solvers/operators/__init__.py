"""What each atom computes. The methods use these interfaces, and know no atom."""
