"""What the tests share: a project with real workers, its tasks, and a proxy that breaks things."""
