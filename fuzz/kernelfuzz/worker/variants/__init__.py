"""Plans a search by compiled variant: which variants to pay for, and many cases for each."""
