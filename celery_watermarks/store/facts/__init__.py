"""What an operator asks in an incident: which tasks, whose refusals, what runs, and since when."""
