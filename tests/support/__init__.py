"""What the tests share: a project with real workers, its tasks, and groups of servers."""
