"""The import of Galaxy's past jobs, from which holds, sizes and reports learn on the first day."""
