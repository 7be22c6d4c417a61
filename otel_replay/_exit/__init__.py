"""How the process ends or forks, and what is saved first."""
