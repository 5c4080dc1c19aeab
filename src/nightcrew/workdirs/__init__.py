"""What runs do to folders on this machine: checkpoints and undo, holds on a work tree, and trees of their own."""
