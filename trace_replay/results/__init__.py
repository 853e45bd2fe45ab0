"""From the records of runs to what a user reads: metrics, results.json, the CSV, the table and the report."""
