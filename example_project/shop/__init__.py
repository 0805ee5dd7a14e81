"""Orders, their receipts and ledger entries, and exports."""
