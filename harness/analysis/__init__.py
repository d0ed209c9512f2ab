"""What is done with stored runs: reports, comparisons, rescoring and sweep tables. It needs no torch."""
