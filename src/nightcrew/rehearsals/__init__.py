"""`--rehearse`: the real model on the real input, with no trace but the run and its cost."""
