"""The report of a run: scores, pictures, a page and a workbook."""
