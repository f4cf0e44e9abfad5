"""What every attack works with: a task, a criterion, a budget and the judge."""
