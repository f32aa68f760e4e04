"""What users define, and the executor that takes a job one step further."""
