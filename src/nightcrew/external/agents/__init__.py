"""Other people's agents, installed under the home, and run under its policy and its budget."""
